// Mixup's arithmetic.
#pragma once

#include <type_traits>

#include "runtime/program.h"

namespace plait {

template <class In>
using Blended = std::conditional_t<std::is_same_v<In, double>, double, float>;

// out = weight * a + (1 - weight) * b over `count` values of type In (float, double or u8), which need not be
// aligned. `out` may be `a`. A weight of 1 gives `a` exactly, even where `b` is not finite.
template <class In>
void blend(const u8* a, const u8* b, double weight, u8* out, size_t count);

// Inputs: two arrays of one format, of type U8, F32 or F64. `weights` are those of the first.
struct Blend : Kernel {
  explicit Blend(const double* weights) : weights(weights) {}

  void run(Row& row) override;

  const double* weights;
};

}  // namespace plait
