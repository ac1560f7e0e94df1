#include "kernels/packing.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "runtime/copy.h"
#include "runtime/vectors.h"

namespace plait {
namespace {

// The documents' numbers, longest first, and ties in order. A sort by digits has no branch to mispredict.
std::vector<u32> longest_first(const i32* sizes, u32 count, i32 length) {
  std::vector<u32> order(count), spare(count);
  std::iota(order.begin(), order.end(), 0);
  for (int shift = 0; shift < 32 && length >> shift; shift += 8) {
    auto digit = [=](u32 document) { return u32(length - sizes[document]) >> shift & 255; };
    u32 starts[257] = {};
    for (u32 document : order) starts[digit(document) + 1]++;
    std::partial_sum(starts, starts + 257, starts);
    for (u32 document : order) spare[starts[digit(document)]++] = document;
    order.swap(spare);
  }
  return order;
}

void fill(FarWriter& writer, size_t size, const std::string& number) {
  writer.write(size, [&](size_t done, u8* to, size_t count) {
    size_t filled = std::min(count, number.size());
    for (size_t at = 0; at < filled; at++) to[at] = u8(number[(done + at) % number.size()]);
    repeat_start(to, filled, count);
  });
}

// For each segment and then the padding, so many numbers from `first`, `step` apart.
template <class First>
void number_rows(const PackedRows& rows, size_t begin, size_t end, i32* out, i32 step, First first) {
  vectorised([&] {
    FarWriter writer(reinterpret_cast<u8*>(out + begin * rows.length));
    auto add = [&](size_t size, i32 from, i32 by) {
      writer.write(4 * size, [=](size_t done, u8* to, size_t count) {
        i32 number = from + by * i32(done / 4);
        for (size_t at = 0; at < count; at += 4, number += by) store(to + at, number);
      });
    };
    for (size_t row = begin; row < end; row++) {
      size_t left = rows.length;
      for (size_t at = rows.bounds[row]; at < rows.bounds[row + 1]; left -= rows.sizes[at++]) add(rows.sizes[at], first(at - rows.bounds[row]), step);
      add(left, 0, 0);
    }
  });
}

}  // namespace

void fit_documents(const i32* sizes, u32 count, i32 length, u32* order, u8* placed) {
  // A row is its room, above its number. As sizes fall, rows move from `tight`, roomiest first, to
  // `roomy`. So the last of those always has the least room that is enough, and is the oldest that has so much.
  std::priority_queue<u64> tight;
  std::vector<u64> roomy;
  std::vector<u32> sorted = longest_first(sizes, count, length), openers, opener_of(count), ends(count);
  u32 kept = 0;
  for (; kept < count && sizes[sorted[kept]]; kept++) {
    u32 document = sorted[kept];
    u64 size = u64(sizes[document]) << 32;
    for (; !tight.empty() && tight.top() >= size; tight.pop()) roomy.push_back(tight.top());
    if (roomy.empty()) {
      roomy.push_back(u64(length) << 32 | openers.size());
      openers.push_back(document);
    }
    u64 row = roomy.back() -= size;
    ends[opener_of[document] = openers[u32(row)]]++;
    if (row < size) {
      roomy.pop_back();
      if (row >> 32) tight.push(row);
    }
  }
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (u32 at = count; at--;) {
    u32 document = sorted[at], place = at < kept ? --ends[opener_of[document]] : at;
    order[place] = document;
    placed[place] = at >= kept ? kLeftOut : opener_of[document] == document ? kOpensRow : kFollows;
  }
}

void PackedRows::write(size_t begin, size_t end) const {
  const size_t width = leaves.size();
  for (size_t number = 0; number < width; number++) {
    const PackedLeaf& leaf = leaves[number];
    FarWriter writer(leaf.out + begin * length * leaf.step);
    for (size_t row = begin; row < end; row++) {
      size_t left = length;
      for (size_t at = bounds[row]; at < bounds[row + 1]; left -= sizes[at++]) {
        if (size_t coming = at + 3; coming < bounds[end]) fetch_start(values[coming * width + number], sizes[coming] * leaf.step);
        size_t passed = leaf.pads_starts ? leaf.step : 0;
        fill(writer, passed, leaf.pad);
        writer.write(sizes[at] * leaf.step - passed, [from = values[at * width + number] + passed](size_t done, u8* to, size_t count) { std::memcpy(to, from + done, count); });
      }
      fill(writer, left * leaf.step, leaf.pad);
    }
  }
  number_rows(*this, begin, end, segment_ids, 0, [](size_t segment) { return i32(segment + 1); });
  number_rows(*this, begin, end, position_ids, 1, [](size_t) { return 0; });
}

}  // namespace plait
