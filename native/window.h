// The windows that random_crop draws. Like those of random.h, the formulas are in docs/order.md and frozen.
#pragma once

#include "base.h"

namespace plait {

struct Window {
  i64 top, left, height, width;
};

struct Range {
  double low, high;
};

// A window of this size, anywhere in a picture that holds it.
Window place_window(u64 key, i64 picture_height, i64 picture_width, i64 height, i64 width);

// A window with a share of the picture's area in `scale`, and a width over height in `ratio`.
Window draw_window(u64 key, i64 picture_height, i64 picture_width, Range scale, Range ratio);

bool draw_flip(u64 key);

}  // namespace plait
