// Each accelerated kernel against its portable twin, on buffers of exact size, for the sanitizers.
#include <algorithm>
#include <numeric>

#include "harness.h"
#include "kernels/blend.h"
#include "kernels/pad.h"
#include "kernels/random.h"
#include "runtime/copy.h"
#include "storage/crc32c.h"

using namespace plait;

template <class Compute>
static void twins_agree(Compute compute) {
  set_accelerated(false);
  auto portable = compute();
  set_accelerated(true);
  REQUIRE(compute() == portable);
}

static std::vector<u8> noise(size_t size) {
  std::vector<u8> bytes(size);
  for (size_t i = 0; i < size; i++) bytes[i] = u8(fold(size, i));
  return bytes;
}

static void checksums() {
  REQUIRE(crc32c(bytes_of("abc")) == 0x364b3fb7);
  for (size_t size = 0; size < 30000; size += size < 400 ? 1 : 997) {
    std::vector<u8> bytes = noise(size + 1);
    twins_agree([&] { return crc32c({bytes.data() + 1, size}); });
  }
}

static void permutations() {
  for (u64 size : {1, 2, 32, 33, 64, 65, 1025, 70000}) {
    std::vector<i64> order(size), sorted(size);
    std::iota(sorted.begin(), sorted.end(), 0);
    twins_agree([&] { return order = sorted, Permutation(size, size).apply(order.data(), size), order; });
    std::sort(order.begin(), order.end());
    REQUIRE(order == sorted);
  }
  twins_agree([] {
    std::vector<i64> ends{0, INT64_MAX - 1};
    return Permutation(1, INT64_MAX).apply(ends.data(), 2), ends;
  });
}

static void blends() {
  for (size_t count = 1; count < 70; count++) {
    std::vector<u8> a = noise(count), b = noise(count + 1), out(4 * count);
    twins_agree([&] { return blend<u8>(a.data(), b.data(), 0.3, out.data(), count), out; });
    std::vector<u8> floats = out, reversed(out.size());
    twins_agree([&] { return blend<float>(floats.data(), reversed.data(), 0.7, out.data(), count), out; });
  }
}

static void copies() {
  for (size_t size : {0, 1, 4095, 4096, 4097, 10000}) {
    std::vector<u8> from = noise(size), to(size);
    twins_agree([&] { return to.assign(size, 0), copy_row(to.data(), from.data(), size), to; });
    REQUIRE(to == from);
  }
}

static void padding() {
  std::vector<u8> from{1, 2, 3, 4}, to(12);
  i64 shape[] = {2, 1};
  Padder({3, 2}, "ab").pad(from.data(), shape, to.data());
  REQUIRE((to == std::vector<u8>{1, 2, 'a', 'b', 3, 4, 'a', 'b', 'a', 'b', 'a', 'b'}));
}

int main() {
  checksums();
  permutations();
  blends();
  copies();
  padding();
  std::puts("kernels: ok");
}
