// Resizing a part of a picture, as Pillow does it.
#pragma once

#include <cmath>

#include "pixels/filter.h"

namespace plait {

// The part that is read. Its last row and column may count only in part, as in a JPEG decoded at a reduced scale.
struct Region {
  const u8* data;  // its top left pixel
  size_t stride;   // bytes from a row to the next
  double height, width;

  size_t rows() const { return size_t(std::ceil(height)); }
  size_t columns() const { return size_t(std::ceil(width)); }
};

// The contiguous picture that is written.
struct Canvas {
  u8* data;
  size_t height, width;
  bool mirrored;  // left to right
};

// These two are for u8, float and double. The filters' inputs are the region's rows and columns.
template <class T>
void resample(const Region& from, const Filter& down, const Filter& across, size_t channels, u8* to);
template <class T>
void resize_bilinear(const Region& from, const Canvas& to, size_t channels);

// The same as `resample`, for bytes and filters that overshoot.
void resample_overshooting(const Region& from, const Filter& down, const Filter& across, size_t channels, u8* to);

// A JPEG's channels as they are stored: Y, Cb and Cr. The last two have one size, which is often less than Y's.
struct Planes {
  Region luma, blue, red;
};

constexpr size_t kMostPlanarShrink = 20;

// Resizes the planes bilinearly and only then makes RGB of them, which is half the work of doing it first.
void resize_to_rgb(const Planes& from, const Canvas& to);

// For pixels of any type. With equal sizes it is a copy.
void resize_nearest(const Region& from, const Canvas& to, size_t pixel_bytes);

}  // namespace plait
