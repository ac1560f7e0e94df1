// Affine transforms of a picture, with the results of Pillow's.
#pragma once

#include "pixels/pick.h"
#include "runtime/numbers.h"

namespace plait {

// Takes (x, y) to (xx·x + xy·y + x0, yx·x + yy·y + y0). A pixel's centre is half a pixel from its corner.
struct Affine {
  double xx = 1, xy = 0, x0 = 0, yx = 0, yy = 1, y0 = 0;

  bool is_identity() const { return xx == 1 && xy == 0 && x0 == 0 && yx == 0 && yy == 1 && y0 == 0; }
  std::pair<double, double> operator()(double x, double y) const { return {xx * x + xy * y + x0, yx * x + yy * y + y0}; }
};

// The places of a side's pixels, when their centres lie `step` apart from `start` + `step` / 2 on.
Picks nearest_places(double start, double step, size_t outputs, size_t inputs);

// Each pixel of the result, which has the same size, is taken from where `source` puts it, or is `fill`. Only
// arithmetic types can be interpolated.
void warp(const Region& from, const Affine& source, Interpolation interpolation, Type type, size_t channels, size_t pixel_bytes, const u8* fill, u8* to);

}  // namespace plait
