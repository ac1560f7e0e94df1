// The steps that move pixels, masks and boxes.
#include <algorithm>
#include <cmath>

#include "steps/steps.h"

namespace plait::augment {
namespace {

constexpr double kDegree = 3.141592653589793 / 180;

i64 as_side(double length) { return i64(std::clamp(length, 1.0, 1e15)); }

}  // namespace

Step resize(i64 height, i64 width, Resampling how) {
  return step_of<Scene>([=](Scene& scene, Draws) { scene.resize(height, width, how); });
}

Step resize_by_side(i64 shorter, i64 longest, Resampling how) {
  return step_of<Scene>([=](Scene& scene, Draws) {
    i64 small = std::min(scene.height(), scene.width()), large = std::max(scene.height(), scene.width());
    if (shorter) large = as_side(double(shorter) * double(large) / double(small)), small = shorter;
    if (longest && (!shorter || large > longest)) small = as_side(double(longest) * double(small) / double(large)), large = longest;
    bool tall = scene.width() <= scene.height();
    scene.resize(tall ? large : small, tall ? small : large, how);
  });
}

Step random_scale(Range factor) {
  return step_of<Scene>([=](Scene& scene, Draws draws) {
    double scale = draws.between(0, factor.low, factor.high);
    scene.resize(as_side(double(scene.height()) * scale + 0.5), as_side(double(scene.width()) * scale + 0.5), {});
  });
}

Step center_crop(i64 height, i64 width, Fill fill) {
  return step_of<Scene>([=](Scene& scene, Draws) {
    // As in torchvision, half a spare pixel rounds to even, and half a missing one goes to the end.
    auto start = [](i64 spare) { return spare < 0 ? spare / 2 : i64(std::nearbyint(double(spare) / 2)); };
    scene.crop({start(scene.height() - height), start(scene.width() - width), height, width}, Padding::Constant, fill);
  });
}

Step random_crop(i64 height, i64 width, std::array<i64, 4> margins, bool pad_if_needed, Padding padding, Fill fill) {
  return step_of<Scene>([=](Scene& scene, Draws draws) {
    auto start = [&](u64 number, i64 side, i64 wanted, i64 before, i64 after) {
      i64 spare = before + side + after - wanted;
      if (spare < 0 && !pad_if_needed) {
        throw misfit("is " + std::to_string(scene.height()) + " × " + std::to_string(scene.width()) + ", too small for a RandomCrop of " +
                     std::to_string(height) + " × " + std::to_string(width) + ". Pass pad_if_needed=True, or resize it first.");
      }
      return std::min<i64>(spare, 0) - before + draws.below(number, std::abs(spare) + 1);
    };
    scene.crop({start(1, scene.height(), height, margins[1], margins[3]), start(2, scene.width(), width, margins[0], margins[2]), height, width}, padding, fill);
  });
}

Step random_resized_crop(i64 height, i64 width, Range scale, Range ratio, Resampling how) {
  return step_of<Scene>([=](Scene& scene, Draws draws) {
    scene.crop(Cropper{height, width, scale, ratio, false}.draw(draws.key, scene.height(), scene.width()));
    scene.resize(height, width, how);
  });
}

Step random_flip(bool across, double probability) {
  return step_of<Scene>([=](Scene& scene, Draws draws) {
    if (draws.chance(0, probability)) scene.flip(across);
  });
}

Step random_clip(size_t frames, size_t stride) {
  auto span = [=](Draws draws, size_t length) {
    return Span{size_t(draws.below(0, i64(length - std::min(length, (frames - 1) * stride + 1)) + 1)), frames, stride};
  };
  Step step = step_of<Scene>([=](Scene& scene, Draws draws) { scene.keep_frames([&](size_t length) { return span(draws, length); }); });
  return step.span = span, step;
}

// It shears, turns and scales about the centre, and then shifts.
Motion motion_of(Point centre, double angle, Point shift, double scale, Point shear) {
  double xx = std::cos(angle - shear.second) / std::cos(shear.second), yx = std::sin(angle - shear.second) / std::cos(shear.second);
  double xy = -xx * std::tan(shear.first) - std::sin(angle), yy = -yx * std::tan(shear.first) + std::cos(angle);
  auto taking = [](Affine linear, Point from, Point to) {
    auto [x, y] = linear(-from.first, -from.second);
    return linear.x0 = x + to.first, linear.y0 = y + to.second, linear;
  };
  Point moved{centre.first + shift.first, centre.second + shift.second};
  return {taking({xx * scale, xy * scale, 0, yx * scale, yy * scale, 0}, centre, moved), taking({yy / scale, -xy / scale, 0, -yx / scale, xx / scale, 0}, moved, centre)};
}

Step random_affine(AffineRanges ranges, Interpolation interpolation, Fill fill) {
  return step_of<Scene>([=](Scene& scene, Draws draws) {
    double height = double(scene.height()), width = double(scene.width());
    auto in = [&](u64 number, Range range) { return draws.between(number, range.low, range.high); };
    auto shift = [&](u64 number, double most) { return std::floor(draws.between(number, -most, most) + 0.5); };
    Point centre = ranges.centre.value_or(Point{width / 2, height / 2}), by{shift(1, ranges.translate.first * width), shift(2, ranges.translate.second * height)};
    scene.move(motion_of(centre, in(0, ranges.degrees) * kDegree, by, in(3, ranges.scale), {in(4, ranges.shear_x) * kDegree, in(5, ranges.shear_y) * kDegree}), interpolation, fill);
  });
}

}  // namespace plait::augment
