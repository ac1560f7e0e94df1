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

void fill(u8* to, size_t size, const std::string& number) {
  if (!size) return;
  std::memcpy(to, number.data(), number.size());
  for (size_t done = number.size(); done < size; done *= 2) std::memcpy(to + done, to, std::min(done, size - done));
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

void PackedRows::write(size_t row) const {
  size_t first = bounds[row], last = bounds[row + 1];
  for (size_t number = 0; number < leaves.size(); number++) {
    const PackedLeaf& leaf = leaves[number];
    u8 *to = leaf.out + row * length * leaf.step, *end = to + length * leaf.step;
    for (size_t segment = first; segment < last; segment++) {
      size_t size = sizes[segment] * leaf.step;
      copy_row(to, values[segment * leaves.size() + number], size);
      if (leaf.pads_starts) fill(to, leaf.step, leaf.pad);
      to += size;
    }
    fill(to, size_t(end - to), leaf.pad);
  }
  vectorised([ids = segment_ids + row * length, places = position_ids + row * length, own = sizes.data() + first, count = last - first, length = length] {
    size_t at = 0;
    for (size_t segment = 0; segment < count; at += own[segment++]) {
      std::fill_n(ids + at, own[segment], i32(segment + 1));
      std::iota(places + at, places + at + own[segment], 0);
    }
    std::fill(ids + at, ids + length, 0);
    std::fill(places + at, places + length, 0);
  });
}

}  // namespace plait
