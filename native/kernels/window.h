// The windows that crops, erasing and CutMix draw. Like those of random.h, the formulas are in docs/reference/formulas.md and frozen.
#pragma once

#include <optional>

#include "kernels/random.h"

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

// The window that RandomErasing fills, if one fits. Its `ratio` is of height over width.
std::optional<Window> erased_window(Draws draws, i64 picture_height, i64 picture_width, Range scale, Range ratio);

// The window that CutMix takes from the partner, which may be empty.
Window cutmix_window(Draws draws, i64 picture_height, i64 picture_width, double alpha);

}  // namespace plait
