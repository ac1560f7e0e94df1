// The orientation that a camera stores beside a picture.
#pragma once

#include "runtime/base.h"

namespace plait {

// From EXIF data, which starts as a TIFF file does: 1 to 8. It is 1, upright, if the data has none or is damaged.
inline u32 exif_orientation(Bytes exif) {
  auto number = [&](u64 at, size_t width) {
    u32 value = 0;
    for (size_t i = 0; i < width && at + width <= exif.size; i++) value = value << 8 | exif.data[at + (exif.data[0] == 'M' ? i : width - 1 - i)];
    return value;
  };
  if (number(2, 2) != 42) return 1;
  u64 at = number(4, 4) + u64(2);
  for (u32 left = number(at - 2, 2); left && at < exif.size; left--, at += 12) {
    if (number(at, 2) != 274) continue;
    u32 orientation = number(at + 8, number(at + 2, 2) == 4 ? 4 : 2);
    return orientation >= 1 && orientation <= 8 ? orientation : 1;
  }
  return 1;
}

}  // namespace plait
