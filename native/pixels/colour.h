// Changing the colours of one picture. Bytes get exactly what Pillow gives them, and floats, which run from 0 to 1,
// what torchvision does.
#pragma once

#include <vector>

#include "runtime/numbers.h"

namespace plait {

// A contiguous, aligned picture of an arithmetic type, and room apart from it for the result.
struct Frame {
  const u8* from;
  u8* to;
  Type type;
  size_t height, width, channels;

  size_t pixels() const { return height * width; }
  size_t values() const { return pixels() * channels; }
};

// For one or three channels. A factor of 1 changes nothing.
void scale_brightness(const Frame& frame, double factor);
void scale_contrast(const Frame& frame, double factor);
void scale_saturation(const Frame& frame, double factor);
void scale_sharpness(const Frame& frame, double factor);
// By this share of a full turn.
void turn_hue(const Frame& frame, double turn);
void make_grey(const Frame& frame);
// Inverts the values from the threshold up.
void solarize(const Frame& frame, double threshold);
void posterize(const Frame& frame, int bits);
void autocontrast(const Frame& frame);
void equalize(const Frame& frame);

// For any channels. Each list of weights has an odd length, and the picture is reflected at its edges.
void convolve(const Frame& frame, const std::vector<double>& down, const std::vector<double>& across);

}  // namespace plait
