// The windows that random_crop draws. Like those of random.h, the formulas are in docs/order.md and frozen.
#pragma once

#include <optional>

#include "runtime/base.h"

namespace plait {

struct Window {
  i64 top, left, height, width;
  i64 mirrored = 0;
};

struct Range {
  double low, high;
};

// With no `scale` the window has this height and width. With one it has such a share of the picture's area, and a
// width over height in `ratio`.
struct Cropper {
  i64 height, width;
  std::optional<Range> scale;
  Range ratio;
  bool flip;

  bool fits(i64 picture_height, i64 picture_width) const {
    return picture_height >= (scale ? 1 : height) && picture_width >= (scale ? 1 : width);
  }
  // The picture must fit.
  Window draw(u64 key, i64 picture_height, i64 picture_width) const;
};

}  // namespace plait
