// RandAugment and TrivialAugmentWide, which draw from the same fourteen operations.
#include <cmath>

#include "steps/steps.h"

namespace plait::augment {
namespace {

// In the order of the draws.
enum Operation { kIdentity, kShearX, kShearY, kShiftX, kShiftY, kRotate, kBrightness, kColour, kContrast, kSharpness, kPosterize, kSolarize, kAutoContrast, kEqualize, kOperations };

// The operations at their strongest.
struct Policy {
  double shear, shift_share, shift_pixels, degrees, enhancement, bits;
  Interpolation interpolation;
  Fill fill;

  // `strength` is from 0 to 1.
  void apply(Scene& scene, Draws draws, double strength) const {
    i64 operation = draws.below(0, kOperations);
    double signed_strength = draws.chance(1, 0.5) ? -strength : strength, height = double(scene.height()), width = double(scene.width());
    auto move = [&](Point centre, double angle, Point shift, Point by) { scene.move(motion_of(centre, angle, shift, 1, by), interpolation, fill); };
    auto shift = [&](double side) { return std::trunc((shift_share * side + shift_pixels) * signed_strength); };
    switch (operation) {
      case kIdentity: return;
      case kShearX: return move({}, 0, {}, {std::atan(shear * signed_strength), 0});
      case kShearY: return move({}, 0, {}, {0, std::atan(shear * signed_strength)});
      case kShiftX: return move({}, 0, {shift(width), 0}, {});
      case kShiftY: return move({}, 0, {0, shift(height)}, {});
      case kRotate: return move({width / 2, height / 2}, -degrees * signed_strength * (3.141592653589793 / 180), {}, {});
    }
    int kept_bits = int(std::nearbyint(8 - bits * strength));
    if (!scene.colours() || (!strength && operation < kAutoContrast) || (operation == kPosterize && kept_bits == 8)) return;
    scene.colours()->change_colours(true, [&](const Frame& frame) {
      double factor = 1 + enhancement * signed_strength;
      switch (operation) {
        case kBrightness: return scale_brightness(frame, factor);
        case kColour: return scale_saturation(frame, factor);
        case kContrast: return scale_contrast(frame, factor);
        case kSharpness: return scale_sharpness(frame, factor);
        case kPosterize: return posterize(frame, kept_bits);
        case kSolarize: return solarize(frame, (frame.type == Type::U8 ? 255 : 1) * (1 - strength));
        case kAutoContrast: return autocontrast(frame);
        default: return equalize(frame);
      }
    });
  }
};

}  // namespace

Step rand_augment(size_t operations, i64 magnitude, i64 bins, Interpolation interpolation, Fill fill) {
  return step_of<Scene>([=, policy = Policy{0.3, 150.0 / 331, 0, 30, 0.9, 4, interpolation, fill}](Scene& scene, Draws draws) {
    for (size_t i = 0; i < operations; i++) policy.apply(scene, draws.part(i), double(magnitude) / double(bins - 1));
  });
}

Step trivial_augment_wide(i64 bins, Interpolation interpolation, Fill fill) {
  return step_of<Scene>([=, policy = Policy{0.99, 0, 32, 135, 0.99, 6, interpolation, fill}](Scene& scene, Draws draws) {
    policy.apply(scene, draws, double(draws.below(2, bins)) / double(bins - 1));
  });
}

}  // namespace plait::augment
