#include "steps/scene.h"

#include <algorithm>

namespace plait::augment {

void Boxes::apply(const Affine& forward, i64 height, i64 width) {
  height_ = height, width_ = width;
  for (size_t i = 0; i < count_; i++) {
    double* box = corners_ + 4 * i;
    auto [x1, y1] = forward(box[0], box[1]);
    auto [x2, y2] = forward(box[2], box[1]);
    auto [x3, y3] = forward(box[0], box[3]);
    auto [x4, y4] = forward(box[2], box[3]);
    auto clip = [&](std::pair<double, double> reach, double side, double& low, double& high) {
      low = std::clamp(reach.first, 0.0, side), high = std::clamp(reach.second, 0.0, side);
      // One that had no extent to begin with stays as long as it is inside.
      if (!(high > low || (low == reach.first && high == reach.second))) kept_[i] = false;
    };
    clip(std::minmax({x1, x2, x3, x4}), double(width), box[0], box[2]);
    clip(std::minmax({y1, y2, y3, y4}), double(height), box[1], box[3]);
  }
}

}  // namespace plait::augment
