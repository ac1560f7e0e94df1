// Keyed randomness: every draw is a pure function of a key and a counter. The formulas are written out in
// docs/reference/formulas.md and frozen: a change here changes users' data order.
#pragma once

#include "runtime/base.h"

namespace plait {

constexpr u64 kGolden = 0x9e3779b97f4a7c15;

// The finaliser of SplitMix64: a bijection with scramble(0) == 0.
constexpr u64 scramble(u64 x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// A new key from a key and a number.
constexpr u64 fold(u64 key, u64 number) { return scramble(scramble(key + kGolden) ^ (number * kGolden)); }

// The numbered draws from one key.
struct Draws {
  u64 key;

  // Strictly between 0 and 1.
  double uniform(u64 number) const { return (double(fold(key, number) >> 12) + 0.5) * 0x1p-52; }
  double between(u64 number, double low, double high) const { return low + (high - low) * uniform(number); }
  bool chance(u64 number, double probability) const { return uniform(number) < probability; }
  i64 below(u64 number, i64 count) const { return i64(fold(key, number) % u64(count)); }
  // Draws of their own, for a part of the work.
  Draws part(u64 number) const { return {fold(key, number)}; }
};

// A pseudo-random permutation of [0, size) in constant memory.
class Permutation {
 public:
  Permutation(u64 key, u64 size);

  // Replaces each position, which must be below the size, by its image.
  void apply(i64* positions, size_t count) const;

 private:
  static constexpr u64 kTableSize = 32;
  static constexpr int kMaxRounds = 24;

  void encrypt(i64* values, size_t count) const;
  PLAIT_INLINE void encrypt_block(i64* values, size_t count) const;
#ifdef PLAIT_X86
  PLAIT_AVX2 void encrypt_avx2(i64* values, size_t count) const;
#endif

  u64 size_;
  u8 table_[kTableSize];
  u64 keys_[kMaxRounds];
  int rounds_ = 0, low_bits_ = 0;
  u32 high_size_ = 0;
};

// Position i becomes its image under the permutation keyed by fold(seed, epochs[i]).
void shuffle(u64 seed, u64 size, const u64* epochs, i64* positions, size_t count);

// The same, where each has the seed and size of its owner, one of so many.
void shuffle_each(const u64* seeds, const i64* sizes, size_t owner_count, const i64* owners, const u64* epochs, i64* positions, size_t count);

// The same, within consecutive windows of `window` positions; the last window ends at `size`.
void shuffle_windows(u64 seed, u64 size, u64 window, const u64* epochs, i64* positions, size_t count);

// The same, moving whole runs of `run` neighbours cut from a random offset.
void shuffle_runs(u64 seed, u64 size, u64 run, const u64* epochs, i64* positions, size_t count);

// One step of a shuffle buffer for each of `count` outputs, the first being number `step` of the epoch. `slots`
// holds `size` ids; each output's slot is refilled with the next id from `fresh`, or, past `fresh_end`, with the
// last slot. Returns the number of slots still in use.
size_t shuffle_buffer(u64 key, u64 step, i64* slots, size_t size, i64 fresh, i64 fresh_end, i64* out, size_t count);

// A draw from Beta(alpha, alpha) with the given probability, and otherwise 1.
double mixup_weight(u64 key, double alpha, double probability);

}  // namespace plait
