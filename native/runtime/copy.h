// Copying rows into a batch.
#pragma once

#include "runtime/base.h"

namespace plait {

void copy_long(u8* to, const u8* from, size_t size);

// Fills a row so long that it would only push its own sources out of the cache, and so is written past that. The row
// is made a block at a time, in order.
class FarWriter {
 public:
  static constexpr size_t kBlock = 4096, kLeastRow = 256 << 10;

  // The row and each stretch must be a whole number of items of 4 or 8 bytes, and the row must be aligned as they are.
  explicit FarWriter(u8* row) : to_(row), start_(uintptr_t(row) % 64), end_(start_) {}
  FarWriter(const FarWriter&) = delete;
  ~FarWriter();

  // Calls `make(done, to, count)` for each stretch of so many bytes.
  template <class Make>
  void write(size_t size, Make make) {
    for (size_t done = 0, count; done < size; done += count) {
      count = size - done < kBlock - end_ ? size - done : kBlock - end_;
      make(done, block_ + end_, count);
      if ((end_ += count) == kBlock) flush();
    }
  }

 private:
  void flush();

  alignas(64) u8 block_[kBlock];
  u8* to_;
  size_t start_, end_;
};

// As memcpy. A batch is rarely in the cache, and a core that asks for its lines ahead fills a long row sooner.
PLAIT_INLINE void copy_row(u8* to, const u8* from, size_t size) {
  if (size >= 4096) copy_long(to, from, size);
  else if (size) std::memcpy(to, from, size);
}

}  // namespace plait
