// The steps that change a picture's pixels where they are. They leave masks and boxes alone.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "steps/steps.h"

namespace plait::augment {
namespace {

template <class Change>
Step on_pictures(double probability, Change change) {
  return step_of<Scene>([=](Scene& scene, Draws draws) {
    if (scene.colours() && draws.chance(0, probability)) change(*scene.colours(), draws);
  });
}

std::vector<double> gaussian(i64 size, double sigma) {
  std::vector<double> weights;
  for (i64 x = -(size / 2); x <= size / 2; x++) weights.push_back(std::exp(-0.5 * (double(x) / sigma) * (double(x) / sigma)));
  double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= total;
  // The far ends of a narrow bell cost time, and add less than a float's rounding.
  auto spare = std::find_if(weights.begin(), weights.end(), [](double weight) { return weight > 1e-9; }) - weights.begin();
  return {weights.begin() + spare, weights.end() - spare};
}

// Normal noise, or for bytes any level.
void write_noise(Draws draws, u64 first, size_t count, const Format& format, size_t stride, u8* to) {
  for (u64 number = first; number < first + count; number++, to += stride) {
    u64 bits = fold(draws.key, number);
    double radius = std::sqrt(-2 * std::log((double(bits >> 32) + 0.5) * 0x1p-32));
    double value = format.type == Type::U8 ? double(bits & 255) : radius * std::cos(6.283185307179586 * 0x1p-32 * double(u32(bits)));
    if (!store_number(format.type, value, to)) throw misfit("can be erased with noise only as uint8 or floats.");
  }
}

}  // namespace

Step color_jitter(std::array<std::optional<Range>, 4> ranges) {
  return on_pictures(1, [=](Picture& picture, Draws draws) {
    constexpr void (*kChanges[])(const Frame&, double) = {scale_brightness, scale_contrast, scale_saturation, turn_hue};
    size_t order[] = {0, 1, 2, 3};
    for (size_t i = 1; i < 4; i++) std::swap(order[i], order[draws.below(4 + i, i64(i) + 1)]);
    for (size_t which : order) {
      if (!ranges[which]) continue;
      picture.change_colours(true, [&](const Frame& frame) { kChanges[which](frame, draws.between(which, ranges[which]->low, ranges[which]->high)); });
    }
  });
}

Step random_grayscale(double probability) {
  return on_pictures(probability, [](Picture& picture, Draws) { picture.change_colours(false, make_grey); });
}

Step random_solarize(double threshold, double probability) {
  return on_pictures(probability, [=](Picture& picture, Draws) {
    picture.change_colours(true, [&](const Frame& frame) { solarize(frame, threshold); });
  });
}

Step gaussian_blur(i64 height, i64 width, Range sigma) {
  return on_pictures(1, [=](Picture& picture, Draws draws) {
    double spread = draws.between(0, sigma.low, sigma.high);
    picture.change_frames([down = gaussian(height, spread), across = gaussian(width, spread)](const Frame& frame) { convolve(frame, down, across); });
  });
}

Step random_erasing(double probability, Range scale, Range ratio, std::vector<double> values) {
  return on_pictures(probability, [=](Picture& picture, Draws draws) {
    std::vector<u8> pixel = values.empty() ? std::vector<u8>() : picture.pixel(values, "value");
    std::optional<Window> window = erased_window(draws, picture.height(), picture.width(), scale, ratio);
    if (!window) return;
    picture.settle();
    u8* to = picture.space().writable();
    size_t item = picture.format().item_bytes, channels = picture.channels(), count = size_t(window->width);
    size_t planes = picture.planar() ? channels : 1, each = channels / planes * item, row_bytes = size_t(picture.width()) * each;
    for (size_t plane = 0; plane < picture.frames() * planes; plane++, to += size_t(picture.height()) * row_bytes) {
      for (size_t y = 0; y < size_t(window->height); y++) {
        u8* row = to + (size_t(window->top) + y) * row_bytes + size_t(window->left) * each;
        if (!values.empty()) repeat_pixel(&pixel[plane % planes * item], each, count, row);
        for (size_t i = 0; values.empty() && i < channels / planes; i++) {
          write_noise(draws.part(23), (y * channels + plane % planes + i) * count, count, picture.format(), each, row + i * item);
        }
      }
    }
  });
}

}  // namespace plait::augment
