// Copying rows into a batch.
#pragma once

#include "runtime/base.h"

namespace plait {

void copy_long(u8* to, const u8* from, size_t size);

// As memcpy. A batch is rarely in the cache, and a core that asks for its lines ahead fills a long row sooner.
PLAIT_INLINE void copy_row(u8* to, const u8* from, size_t size) {
  if (size >= 4096) copy_long(to, from, size);
  else if (size) std::memcpy(to, from, size);
}

}  // namespace plait
