// The weights with which one axis of a picture is resized.
#pragma once

#include <vector>

#include "runtime/base.h"

namespace plait {

enum class Interpolation : u8 { Nearest, Bilinear, Bicubic };

struct Resampling {
  Interpolation interpolation = Interpolation::Bilinear;
  bool antialias = true;  // the filter widens when shrinking, so that every input counts
};

// Neighbouring places along an axis.
struct Stretch {
  size_t first, count;
  bool reversed = false;

  size_t operator[](size_t i) const { return first + (reversed ? count - 1 - i : i); }
};

// Output i is a weighted sum of `count[i]` inputs from `first[i]` on.
struct Filter {
  // For the wanted ones of the outputs. It is bilinear unless it is bicubic.
  Filter(double extent, size_t outputs, Stretch wanted, Resampling how = {});

  size_t outputs() const { return first.size(); }
  // Numbers the inputs from the first that is used, and gives those that are.
  Stretch narrow();

  double step;      // inputs for each output
  double loss;      // how many more inputs there are than outputs
  bool overshoots;  // some weights are negative
  size_t taps;      // the most that an output has
  std::vector<u32> first, count;
  std::vector<double> weights;
};

}  // namespace plait
