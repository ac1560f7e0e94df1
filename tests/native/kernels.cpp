// Each accelerated kernel against its portable twin, on buffers of exact size, for the sanitizers.
#include <algorithm>
#include <numeric>

#include "harness.h"
#include "kernels/blend.h"
#include "kernels/packing.h"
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
  for (size_t size = 0; size < 30000; size += size < 1100 ? 1 : 997) {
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
  for (size_t size : {0, 1, 255, 256, 300, 4095, 4096, 4097, 10000}) {
    std::vector<u8> from = noise(size), to(size);
    twins_agree([&] { return to.assign(size, 0), copy_row(to.data(), from.data(), size), to; });
    REQUIRE(to == from);
  }
}

static void short_copies() {
  for (size_t size = 0; size < 20; size++) {
    std::vector<u8> from = noise(size), to(size);
    copy_short(to.data(), from.data(), size);
    REQUIRE(to == from);
  }
}

static void padding() {
  std::vector<u8> from{1, 2, 3, 4}, to(12);
  i64 shape[] = {2, 1};
  Padder({3, 2}, "ab").pad(from.data(), shape, to.data());
  REQUIRE((to == std::vector<u8>{1, 2, 'a', 'b', 3, 4, 'a', 'b', 'a', 'b', 'a', 'b'}));
}

// Fits some documents into rows, which must hold each that is not empty once, and returns the sizes in each row.
static std::vector<std::vector<size_t>> fitted(const std::vector<i32>& sizes, i32 length) {
  std::vector<u32> order(sizes.size());
  std::vector<u8> placed(sizes.size()), seen(sizes.size());
  fit_documents(sizes.data(), u32(sizes.size()), length, order.data(), placed.data());
  std::vector<std::vector<size_t>> rows;
  for (size_t at = 0; at < order.size(); at++) {
    REQUIRE(!seen.at(order[at])++ && (placed[at] == kLeftOut) == !sizes[order[at]]);
    if (placed[at] == kOpensRow) rows.emplace_back();
    if (placed[at] != kLeftOut) rows.at(rows.size() - 1).push_back(size_t(sizes[order[at]]));
  }
  for (auto& row : rows) REQUIRE(std::accumulate(row.begin(), row.end(), size_t(0)) <= size_t(length));
  return rows;
}

static void packed_row(const std::vector<size_t>& sizes, size_t length, bool pads_starts) {
  const std::string pad = "ab";
  const size_t step = 3 * pad.size();
  std::vector<std::vector<u8>> documents;
  std::vector<u8> out(length * step), wanted;
  std::vector<i32> ids(length, -1), places(length, -1), wanted_ids, wanted_places;
  PackedRows rows{length, {{out.data(), pad, step, pads_starts}}, ids.data(), places.data(), {0, sizes.size()}, sizes, {}};
  for (size_t size : sizes) {
    const std::vector<u8>& own = documents.emplace_back(noise(size * step));
    rows.values.push_back(own.data());
    for (size_t at = 0; at < own.size(); at++) wanted.push_back(pads_starts && at < step ? pad[at % 2] : own[at]);
    for (size_t at = 0; at < size; at++) wanted_ids.push_back(i32(documents.size())), wanted_places.push_back(i32(at));
  }
  while (wanted.size() < out.size()) wanted.push_back(pad[wanted.size() % 2]);
  wanted_ids.resize(length), wanted_places.resize(length);
  twins_agree([&] { return rows.write(0, 1), std::make_pair(ids, places); });
  REQUIRE(out == wanted && ids == wanted_ids && places == wanted_places);
}

static void packing() {
  for (i32 length : {1, 7, 255, 256, 1000, 65536, INT32_MAX}) {
    for (size_t count : {0, 1, 2, 100}) {
      std::vector<i32> sizes(count);
      for (size_t at = 0; at < count; at++) sizes[at] = i32(fold(count, at) % (u64(length) + 1) >> at % 4);
      if (count) sizes.back() = length;
      for (auto& row : fitted(sizes, length)) {
        if (length <= 1000) packed_row(row, size_t(length), row.size() % 2);
      }
    }
  }
}

int main() {
  checksums();
  permutations();
  blends();
  copies();
  short_copies();
  padding();
  packing();
  std::puts("kernels: ok");
}
