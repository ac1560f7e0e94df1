#include "kernels/random.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace plait {
namespace {

constexpr size_t kBlock = 64;

// 32-bit arithmetic, so that a compiler can run eight positions at a time.
PLAIT_INLINE u32 round_function(u64 key, u32 x) {
  x ^= u32(key);
  x = (x ^ (x >> 16)) * 0x7feb352du;
  x += u32(key >> 32);
  x = (x ^ (x >> 15)) * 0x846ca68bu;
  return x ^ (x >> 16);
}

// Calls `action(begin, end)` on each stretch of neighbours that are `alike`.
template <class Alike, class Action>
void for_stretches(size_t count, Alike alike, Action action) {
  for (size_t begin = 0, end; begin < count; begin = end) {
    for (end = begin + 1; end < count && alike(begin, end);) end++;
    action(begin, end);
  }
}

class Uniforms {
 public:
  explicit Uniforms(u64 key) : draws_{key} {}
  double next() { return draws_.uniform(count_++); }

 private:
  Draws draws_;
  u64 count_ = 0;
};

// Marsaglia and Tsang's method. Logarithms, because a draw underflows when the shape is small.
double log_gamma_draw(Uniforms& uniforms, double shape) {
  double boost = shape < 1 ? std::log(uniforms.next()) / shape : 0;
  double d = shape + (shape < 1) - 1.0 / 3, c = 1 / std::sqrt(9 * d);
  for (;;) {
    double radius = std::sqrt(-2 * std::log(uniforms.next()));
    double normal = radius * std::cos(6.283185307179586 * uniforms.next());
    double root = 1 + c * normal;
    if (root <= 0) continue;
    double v = root * root * root, log_v = std::log(v);
    if (std::log(uniforms.next()) < normal * normal / 2 + d * (1 - v + log_v)) return std::log(d) + log_v + boost;
  }
}

}  // namespace

Permutation::Permutation(u64 key, u64 size) : size_(size) {
  if (size <= kTableSize) {
    // A Feistel network this small reaches its orders unevenly, so it is a Fisher-Yates shuffle.
    std::iota(table_, table_ + size, u8(0));
    for (u64 i = 1; i < size; i++) std::swap(table_[i], table_[fold(key, i) % (i + 1)]);
    return;
  }
  int bits = 0;
  while ((size - 1) >> bits) bits++;
  low_bits_ = (bits + 1) / 2;
  high_size_ = u32(((size - 1) >> low_bits_) + 1);
  // Two positions keep their distance through a pair of rounds once in a half's size: small halves need more.
  rounds_ = bits <= 10 ? kMaxRounds : bits <= 16 ? 12 : 8;
  for (int round = 0; round < rounds_; round++) keys_[round] = fold(key, u64(round));
}

// The halves are added to, not xored: the high one's range need not be a power of two, so few values fall
// outside the size, and odd permutations are reached too.
PLAIT_INLINE void Permutation::encrypt_block(i64* values, size_t count) const {
  u32 low[kBlock], high[kBlock];
  const u32 mask = u32((u64(1) << low_bits_) - 1), high_size = high_size_;
  for (size_t i = 0; i < count; i++) low[i] = u32(values[i]) & mask, high[i] = u32(u64(values[i]) >> low_bits_);
  for (int round = 0; round < rounds_; round += 2) {
    const u64 first = keys_[round], second = keys_[round + 1];
    for (size_t i = 0; i < count; i++) {
      u32 sum = high[i] + u32(u64(round_function(first, low[i])) * high_size >> 32);
      high[i] = std::min(sum, sum - high_size);
      low[i] = (low[i] + round_function(second, high[i])) & mask;
    }
  }
  for (size_t i = 0; i < count; i++) values[i] = i64(u64(high[i]) << low_bits_ | low[i]);
}

#ifdef PLAIT_X86
PLAIT_AVX2 void Permutation::encrypt_avx2(i64* values, size_t count) const { encrypt_block(values, count); }
#endif

void Permutation::encrypt(i64* values, size_t count) const {
#ifdef PLAIT_X86
  if (use_avx2()) return encrypt_avx2(values, count);
#endif
  encrypt_block(values, count);
}

void Permutation::apply(i64* positions, size_t count) const {
  if (size_ <= kTableSize) {
    for (size_t i = 0; i < count; i++) positions[i] = table_[positions[i]];
    return;
  }
  for (size_t i = 0; i < count; i += kBlock) encrypt(positions + i, std::min(kBlock, count - i));
  for (size_t i = 0; i < count; i++) {
    while (u64(positions[i]) >= size_) encrypt(positions + i, 1);
  }
}

void shuffle(u64 seed, u64 size, const u64* epochs, i64* positions, size_t count) {
  for_stretches(
      count, [&](size_t a, size_t b) { return epochs[a] == epochs[b]; },
      [&](size_t begin, size_t end) { Permutation(fold(seed, epochs[begin]), size).apply(positions + begin, end - begin); });
}

// Each owner's positions are brought together, since a permutation is several times as fast on many at once.
void shuffle_each(const u64* seeds, const i64* sizes, size_t owner_count, const i64* owners, const u64* epochs, i64* positions, size_t count) {
  std::vector<size_t> ends(owner_count + 1), rows(count);
  for (size_t row = 0; row < count; row++) ends[size_t(owners[row]) + 1]++;
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  std::vector<u64> own_epochs(count);
  std::vector<i64> own(count);
  for (size_t row = 0; row < count; row++) {
    size_t at = ends[size_t(owners[row])]++;
    rows[at] = row, own_epochs[at] = epochs[row], own[at] = positions[row];
  }
  for (size_t owner = 0, begin = 0; owner < owner_count; begin = ends[owner++]) {
    shuffle(seeds[owner], u64(sizes[owner]), own_epochs.data() + begin, own.data() + begin, ends[owner] - begin);
  }
  for (size_t at = 0; at < count; at++) positions[rows[at]] = own[at];
}

void shuffle_windows(u64 seed, u64 size, u64 window, const u64* epochs, i64* positions, size_t count) {
  for (size_t begin = 0, end; begin < count; begin = end) {
    u64 number = u64(positions[begin]) / window, start = number * window;
    for (end = begin; end < count && epochs[end] == epochs[begin] && u64(positions[end]) - start < window; end++) {
      positions[end] -= i64(start);
    }
    Permutation(fold(fold(fold(seed, epochs[begin]), 0), number), std::min(window, size - start))
        .apply(positions + begin, end - begin);
    for (size_t i = begin; i < end; i++) positions[i] += i64(start);
  }
}

void shuffle_runs(u64 seed, u64 size, u64 run, const u64* epochs, i64* positions, size_t count) {
  const u64 whole = size / run;
  for_stretches(
      count, [&](size_t a, size_t b) { return epochs[a] == epochs[b]; },
      [&](size_t begin, size_t end) {
        u64 key = fold(seed, epochs[begin]), offset = fold(key, 2) % size;
        Permutation order(fold(key, 1), whole);
        for (; begin < end; begin += kBlock) {
          size_t n = std::min(kBlock, end - begin);
          i64 runs[kBlock];
          for (size_t i = 0; i < n; i++) runs[i] = i64(std::min(u64(positions[begin + i]) / run, whole - 1));
          order.apply(runs, n);
          for (size_t i = 0; i < n; i++) {
            // The short run that is left over stays last; the offset makes it a different one each epoch.
            u64 at = u64(positions[begin + i]), moved = (at < whole * run ? u64(runs[i]) * run + at % run : at) + offset;
            positions[begin + i] = i64(moved >= size ? moved - size : moved);
          }
        }
      });
}

size_t shuffle_buffer(u64 key, u64 step, i64* slots, size_t size, i64 fresh, i64 fresh_end, i64* out, size_t count) {
  for (size_t i = 0; i < count && size; i++) {
    i64& slot = slots[fold(key, step + i) % size];
    out[i] = slot;
    slot = fresh < fresh_end ? fresh++ : slots[--size];
  }
  return size;
}

double mixup_weight(u64 key, double alpha, double probability) {
  Uniforms uniforms(key);
  if (uniforms.next() >= probability) return 1;
  double first = log_gamma_draw(uniforms, alpha), second = log_gamma_draw(uniforms, alpha);
  return 1 / (1 + std::exp(second - first));
}

}  // namespace plait
