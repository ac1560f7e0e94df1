// Mixup's and CutMix's arithmetic, and the labels for them.
#pragma once

#include <type_traits>

#include "kernels/window.h"
#include "runtime/program.h"

namespace plait {

template <class In>
using Blended = std::conditional_t<std::is_same_v<In, double>, double, float>;

// out = weight * a + (1 - weight) * b over `count` values of type In (float, double or u8), which need not be
// aligned. `out` may be `a`. A weight of 1 gives `a` exactly, and does not read `b`.
template <class In>
void blend(const u8* a, const u8* b, double weight, u8* out, size_t count);

// Inputs: an array of an arithmetic type, and any number of others, of which the one that has the row is its partner
// and has the same format. A row whose weight is 1 needs none.
struct Blend : Kernel {
  // A row with a window that is not empty takes that from its partner, and is not blended. The leaf then has this
  // height and width, and so many values for each pixel; any axes before those repeat it.
  struct Cuts {
    const Window* windows = nullptr;
    size_t height = 0, width = 0, channels = 0;
  };

  Blend(const double* weights, Cuts cuts) : weights(weights), cuts(cuts) {}

  void run(Row& row) override;

  const double* weights;  // of the first
  Cuts cuts;
};

// Input: integers. It adds an axis of floats. The text of its error is the label that is out of range.
struct OneHot : Kernel {
  OneHot(i64 depth, double smoothing) : depth(depth), smoothing(smoothing) {}

  void run(Row& row) override;
  u64 cost(size_t rows, u64& read) const override { return u64(depth) * 4 * rows + read; }

  i64 depth;
  double smoothing;
};

}  // namespace plait
