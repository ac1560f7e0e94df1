// Copying rows into a batch.
#pragma once

#include "runtime/base.h"

namespace plait {

void copy_long(u8* to, const u8* from, size_t size);

// Writes output past the cache, for rows so long that they would push their own sources out of it. The caller makes
// the output in order, into a small block, and each full block is streamed to memory.
class FarWriter {
 public:
  static constexpr size_t kBlock = 4096, kLeastRow = 256 << 10;

  // Blocks end at multiples of 64 bytes, so an aligned item is never split between two stretches.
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

// Prefetches an address that may lie outside the array, which a prefetch allows and pointer arithmetic does not.
PLAIT_INLINE void prefetch_at(const void* array, size_t offset) { PLAIT_PREFETCH(reinterpret_cast<const void*>(uintptr_t(array) + offset)); }

// Prefetches the start of some bytes. The processor's own read-ahead then follows the rest.
PLAIT_INLINE void fetch_start(const u8* first, size_t size) {
  if (!size) return;
  const u8* last = first + (size < 1024 ? size - 1 : 1023);
  for (size_t at = 0; at < size_t(last - first); at += 64) PLAIT_PREFETCH(first + at);
  PLAIT_PREFETCH(last);
  // It follows only to the end of a page, and finding the next one takes longest of all.
  for (size_t at = 4096 - uintptr_t(first) % 4096; at + 256 < size && at < 12 << 10; at += 4096) {
    for (size_t line = 0; line < 256; line += 64) PLAIT_PREFETCH(first + at + line);
  }
}

// Repeats the first `filled` bytes until there are `size`.
PLAIT_INLINE void repeat_start(u8* bytes, size_t filled, size_t size) {
  for (; filled < size; filled *= 2) std::memcpy(bytes + filled, bytes, filled < size - filled ? filled : size - filled);
}

// As memcpy, but quicker for a few bytes.
PLAIT_INLINE void copy_short(u8* to, const u8* from, size_t size) {
  if (size - 4 > 12) return void(size && std::memcpy(to, from, size));
  // Four words, which overlap as need be, cover any size from 4 to 16 with no branch.
  size_t second = size < 8 ? 0 : 4;
  for (size_t at : {size_t(0), second, size - 4 - second, size - 4}) store(to + at, load<u32>(from + at));
}

// As memcpy. A batch is rarely in the cache, and a core that asks for its lines ahead fills a long row sooner.
PLAIT_INLINE void copy_row(u8* to, const u8* from, size_t size) {
  if (size >= 256) copy_long(to, from, size);
  else if (size) std::memcpy(to, from, size);
}

}  // namespace plait
