// Mixup's arithmetic.
#pragma once

#include <type_traits>

#include "runtime/base.h"

namespace plait {

template <class In>
using Blended = std::conditional_t<std::is_same_v<In, double>, double, float>;

// out = weight * a + (1 - weight) * b over `count` values of type In (float, double or u8), which need not be
// aligned. `out` may be `a`. A weight of 1 gives `a` exactly, even where `b` is not finite.
template <class In>
void blend(const u8* a, const u8* b, double weight, u8* out, size_t count);

}  // namespace plait
