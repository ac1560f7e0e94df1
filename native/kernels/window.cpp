#include "kernels/window.h"

#include <algorithm>
#include <cmath>

namespace plait {
namespace {

constexpr u64 kAttempts = 10;

double rounded(double value) { return std::floor(value + 0.5); }

Window place_window(Draws draws, i64 picture_height, i64 picture_width, i64 height, i64 width) {
  return {draws.below(1, picture_height - height + 1), draws.below(2, picture_width - width + 1), height, width};
}

// The first attempt's sides that are accepted. The second over the first lies in the ratio.
template <class Accept>
std::optional<std::pair<i64, i64>> draw_sides(Draws draws, double whole, Range scale, Range ratio, Accept accept) {
  for (u64 attempt = 0; attempt < kAttempts; attempt++) {
    double area = whole * draws.between(3 + 2 * attempt, scale.low, scale.high);
    double shape = ratio.low * std::pow(ratio.high / ratio.low, draws.uniform(4 + 2 * attempt));
    double first = rounded(std::sqrt(area / shape)), second = rounded(std::sqrt(area * shape));
    if (accept(first, second)) return {{i64(first), i64(second)}};
  }
  return {};
}

Window draw_window(Draws draws, i64 picture_height, i64 picture_width, Range scale, Range ratio) {
  double tall = double(picture_height), wide = double(picture_width);
  auto fits = [&](double height, double width) { return height >= 1 && height <= tall && width >= 1 && width <= wide; };
  if (auto sides = draw_sides(draws, tall * wide, scale, ratio, fits)) return place_window(draws, picture_height, picture_width, sides->first, sides->second);
  // Nothing fitted: the largest window of an allowed shape, in the middle.
  double shape = std::clamp(wide / tall, ratio.low, ratio.high);
  i64 height = i64(std::clamp(rounded(wide / shape), 1.0, tall)), width = i64(std::clamp(rounded(tall * shape), 1.0, wide));
  return {(picture_height - height) / 2, (picture_width - width) / 2, height, width};
}

}  // namespace

Window Cropper::draw(u64 key, i64 picture_height, i64 picture_width) const {
  Window window = scale ? draw_window({key}, picture_height, picture_width, *scale, ratio) : place_window({key}, picture_height, picture_width, height, width);
  window.mirrored = flip && fold(key, 0) & 1;
  return window;
}

std::optional<Window> erased_window(Draws draws, i64 picture_height, i64 picture_width, Range scale, Range ratio) {
  double tall = double(picture_height), wide = double(picture_width);
  auto sides = draw_sides(draws, tall * wide, scale, ratio, [&](double width, double height) { return height < tall && width < wide; });
  if (!sides) return {};
  return place_window(draws, picture_height, picture_width, sides->second, sides->first);
}

Window cutmix_window(Draws draws, i64 picture_height, i64 picture_width, double alpha) {
  double share = std::sqrt(1 - mixup_weight(draws.part(1).key, alpha, 1));
  auto stretch = [&](u64 number, i64 side) {
    i64 centre = side ? draws.below(number, side) : 0, half = i64(share * double(side) / 2), first = std::max<i64>(centre - half, 0);
    return std::pair(first, std::min(centre + half, side) - first);
  };
  auto [top, height] = stretch(2, picture_height);
  auto [left, width] = stretch(3, picture_width);
  return {top, left, height, width};
}

}  // namespace plait
