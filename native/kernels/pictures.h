// The kernels that decode and crop pictures. A picture is (height, width) or (height, width, channels).
#pragma once

#include "kernels/window.h"
#include "runtime/program.h"

namespace plait {

// Input: bytes. It declines all but the JPEGs that `probe_jpeg` takes. With no `height`, a picture keeps its size.
// With `upright` its orientation is applied, and sizes and windows are those of the turned picture.
struct DecodeJpeg : Kernel {
  DecodeJpeg(i64 height, i64 width, i64 channels, u64 most_pixels, bool upright = false)
      : height(height), width(width), channels(channels), most_pixels(most_pixels), upright(upright) {}

  void run(Row& row) override;
  u64 cost(size_t rows, u64& read) const override;

  i64 height, width, channels;
  u64 most_pixels;
  bool upright;
};

// Inputs: an element's pictures. It gives the `Window` that they share, as five integers. If there can be none, the
// error's text is the height and width of each, with -1 for what is no picture.
struct DrawWindow : Kernel {
  DrawWindow(Cropper cropper, const u64* keys) : cropper(cropper), keys(keys) {}

  void run(Row& row) override;
  int demand(size_t, int) const override { return kFormat; }

  Cropper cropper;
  const u64* keys;
};

// Inputs: a picture and a window. It gives the window at this size, and declines types that it cannot interpolate.
struct Cut : Kernel {
  Cut(i64 height, i64 width, bool nearest) : height(height), width(width), nearest(nearest) {}

  void run(Row& row) override;
  u64 cost(size_t rows, u64& read) const override { return read + rows * u64(height * width); }
  int demand(size_t, int) const override { return kPart; }

  i64 height, width;
  bool nearest;
};

// Resizes a region of a picture of this format. False, with nothing done, for a type that cannot be interpolated.
bool resize(const Region& from, const Format& format, const struct Canvas& to, bool nearest);

}  // namespace plait
