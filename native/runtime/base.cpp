#include "runtime/base.h"

#include <atomic>

namespace plait {

static std::atomic<bool> allowed{true};

bool accelerated() { return allowed.load(std::memory_order_relaxed); }

void set_accelerated(bool on) { allowed = on; }

bool use_avx2() {
#ifdef PLAIT_X86
  return accelerated() && __builtin_cpu_supports("avx2");
#else
  return false;
#endif
}

}  // namespace plait
