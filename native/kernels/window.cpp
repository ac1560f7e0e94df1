#include "kernels/window.h"

#include <algorithm>
#include <cmath>

#include "kernels/random.h"

namespace plait {
namespace {

constexpr u64 kAttempts = 10;

double uniform(u64 key, u64 number) { return (double(fold(key, number) >> 12) + 0.5) * 0x1p-52; }

double rounded(double value) { return std::floor(value + 0.5); }

Window place_window(u64 key, i64 picture_height, i64 picture_width, i64 height, i64 width) {
  return {i64(fold(key, 1) % u64(picture_height - height + 1)), i64(fold(key, 2) % u64(picture_width - width + 1)), height, width};
}

Window draw_window(u64 key, i64 picture_height, i64 picture_width, Range scale, Range ratio) {
  double tall = double(picture_height), wide = double(picture_width);
  for (u64 attempt = 0; attempt < kAttempts; attempt++) {
    double area = tall * wide * (scale.low + (scale.high - scale.low) * uniform(key, 3 + 2 * attempt));
    double shape = ratio.low * std::pow(ratio.high / ratio.low, uniform(key, 4 + 2 * attempt));
    double height = rounded(std::sqrt(area / shape)), width = rounded(std::sqrt(area * shape));
    if (height >= 1 && height <= tall && width >= 1 && width <= wide) {
      return place_window(key, picture_height, picture_width, i64(height), i64(width));
    }
  }
  // Nothing fitted: the largest window of an allowed shape, in the middle.
  double shape = std::clamp(wide / tall, ratio.low, ratio.high);
  i64 height = i64(std::clamp(rounded(wide / shape), 1.0, tall)), width = i64(std::clamp(rounded(tall * shape), 1.0, wide));
  return {(picture_height - height) / 2, (picture_width - width) / 2, height, width};
}

}  // namespace

Window Cropper::draw(u64 key, i64 picture_height, i64 picture_width) const {
  Window window = scale ? draw_window(key, picture_height, picture_width, *scale, ratio) : place_window(key, picture_height, picture_width, height, width);
  window.mirrored = flip && fold(key, 0) & 1;
  return window;
}

}  // namespace plait
