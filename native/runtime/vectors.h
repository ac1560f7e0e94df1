// Writing a loop once for every processor. Both builds of it do the same arithmetic, so they give the same bits.
#pragma once

#include "runtime/base.h"

#ifdef PLAIT_X86
#include <immintrin.h>
#endif

namespace plait {

#ifdef PLAIT_X86
template <class Work>
PLAIT_AVX2 __attribute__((flatten)) void with_avx2(Work work) {
  work();
}
#endif

// Runs the work, with all that it calls, as compiled for the widest vectors at hand. It should capture by value:
// a compiler must assume that a store of bytes changes whatever it reaches through a reference.
template <class Work>
void vectorised(Work work) {
#ifdef PLAIT_X86
  if (use_avx2()) return with_avx2(work);
#endif
  work();
}

// Floats that are computed side by side. They are aligned only as a float is.
#if defined(__GNUC__)
typedef float Floats4 __attribute__((vector_size(16), aligned(4), may_alias));
typedef float Floats8 __attribute__((vector_size(32), aligned(4), may_alias));
#else
template <size_t Count>
struct FloatLanes {
  float& operator[](size_t lane) { return lanes[lane]; }
  float operator[](size_t lane) const { return lanes[lane]; }
#define PLAIT_BY_LANE(op)                                              \
  friend FloatLanes operator op(FloatLanes a, const FloatLanes& b) {   \
    for (size_t i = 0; i < Count; i++) a[i] = a[i] op b[i];            \
    return a;                                                          \
  }                                                                    \
  friend FloatLanes operator op(FloatLanes a, float b) {               \
    for (size_t i = 0; i < Count; i++) a[i] = a[i] op b;               \
    return a;                                                          \
  }
  PLAIT_BY_LANE(+) PLAIT_BY_LANE(-) PLAIT_BY_LANE(*)
#undef PLAIT_BY_LANE

  float lanes[Count];
};
using Floats4 = FloatLanes<4>;
using Floats8 = FloatLanes<8>;
#endif

}  // namespace plait
