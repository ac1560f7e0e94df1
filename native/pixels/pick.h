// Making a picture of chosen rows and columns of another: cropping, flipping, padding and nearest-neighbour resizing.
#pragma once

#include <vector>

#include "pixels/resize.h"

namespace plait {

// For each place along an axis, the one that it is taken from, or -1 for none.
using Picks = std::vector<i64>;

// As in NumPy's pad.
enum class Padding : u8 { Constant, Edge, Reflect, Symmetric };

// Which of `length` places stands at one that may lie outside them.
i64 padded_place(i64 place, i64 length, Padding padding);

// `fill` is the pixel for where nothing is picked.
void pick(const Region& from, const Picks& rows, const Picks& columns, size_t pixel_bytes, const u8* fill, u8* to);

// Writes copies of a pixel.
void repeat_pixel(const u8* pixel, size_t pixel_bytes, size_t count, u8* to);

// Calls `action` with the size as a constant if it is a usual one for a pixel, so that a copy of it is inlined.
template <class Action>
void as_pixel_size(size_t bytes, Action action) {
  if (bytes == 1) return action(std::integral_constant<size_t, 1>());
  if (bytes == 3) return action(std::integral_constant<size_t, 3>());
  if (bytes == 4) return action(std::integral_constant<size_t, 4>());
  if (bytes == 12) return action(std::integral_constant<size_t, 12>());
  action(bytes);
}

}  // namespace plait
