#include "pixels/filter.h"

#include <algorithm>
#include <cmath>

namespace plait {
namespace {

// Keys' cubic, whose slope at 1 is given.
double cubic(double x, double slope) {
  return x < 1 ? ((slope + 2) * x - (slope + 3)) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * slope : 0;
}

}  // namespace

Filter::Filter(double extent, size_t outputs, Stretch wanted, Resampling how)
    : step(extent / double(outputs)), loss(extent - double(outputs)), overshoots(how.interpolation == Interpolation::Bicubic), first(wanted.count), count(wanted.count) {
  double unit = how.antialias ? std::max(step, 1.0) : 1, radius = overshoots ? 2 * unit : unit, inputs = std::ceil(extent);
  taps = size_t(std::min(std::ceil(2 * radius), inputs));
  weights.resize(wanted.count * taps);
  for (size_t i = 0; i < wanted.count; i++) {
    double centre = (double(wanted[i]) + 0.5) * step - 0.5, total = 0;
    i64 begin = i64(std::max(centre - radius + 1, 0.0)), used = std::min(i64(taps), i64(inputs) - begin);
    double* row = &weights[i * taps];
    if (overshoots && !how.antialias) {
      // As in PyTorch, this one is sharper, and repeats the edge where the others leave out what lies beyond it.
      for (i64 at = i64(std::floor(centre)) - 1, end = at + 4; at < end; at++) row[std::clamp<i64>(at - begin, 0, used - 1)] += cubic(std::abs(double(at) - centre), -0.75);
    } else {
      for (i64 tap = 0; tap < used; tap++) {
        double distance = std::abs(double(begin + tap) - centre);
        total += row[tap] = overshoots ? cubic(distance / unit, -0.5) : std::max(radius - distance, 0.0);
      }
      double share = 1 / total;
      for (i64 tap = 0; tap < used; tap++) row[tap] *= share;
    }
    first[i] = u32(begin), count[i] = u32(used - (row[used - 1] == 0));
  }
}

Stretch Filter::narrow() {
  u32 begin = std::min(first.front(), first.back()), end = 0;
  for (size_t i = 0; i < outputs(); i++) end = std::max(end, (first[i] -= begin) + count[i]);
  return {begin, end};
}

}  // namespace plait
