// CRC32C, in hardware where the CPU has it.
#pragma once

#include "runtime/base.h"

namespace plait {

u32 crc32c(Bytes bytes);

// The checksum as a TFRecord file stores it.
inline u32 masked_crc32c(Bytes bytes) {
  u32 crc = crc32c(bytes);
  return ((crc >> 15) | (crc << 17)) + 0xa282ead8u;
}

}  // namespace plait
