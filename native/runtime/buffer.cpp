#include "runtime/buffer.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <new>
#include <vector>

#ifdef _WIN32
#include <malloc.h>
#else
#include <pthread.h>
#include <sys/mman.h>
#endif

namespace plait {
namespace {

constexpr size_t kSmallest = 64 << 10;  // the system's allocator recycles smaller blocks well
constexpr size_t kSpare = 64 << 20;     // idle memory kept, or twice the largest idle block if that is more
constexpr size_t kLargest = 1 << 30;

struct Block {
  u8* data;
  size_t capacity;
};

Block allocate(size_t capacity) {
#ifdef _WIN32
  void* data = _aligned_malloc(capacity, 64);
#else
  void* data = nullptr;
  if (capacity < kSmallest) {
    if (posix_memalign(&data, 64, capacity)) data = nullptr;
  } else {
    data = mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) data = nullptr;
#ifdef MADV_HUGEPAGE
    if (data && capacity >= 2 << 20) madvise(data, capacity, MADV_HUGEPAGE);
#endif
  }
#endif
  if (!data) throw std::bad_alloc();
  return {static_cast<u8*>(data), capacity};
}

void release(Block block) {
#ifdef _WIN32
  _aligned_free(block.data);
#else
  if (block.capacity < kSmallest) return std::free(block.data);
  munmap(block.data, block.capacity);
#endif
}

// Four sizes to each doubling, so that batches of nearly equal size share blocks.
size_t rounded(size_t size) {
  size_t step = kSmallest / 4;
  while (step * 8 <= size) step *= 2;
  return (size + step - 1) / step * step;
}

class Shelf {
 public:
  static Shelf& get() {
    static Shelf* shelf = new Shelf;
    return *shelf;
  }

  Block take(size_t capacity) {
    std::unique_lock lock(mutex_);
    // Newest first: it is the likeliest to be in cache.
    for (size_t i = idle_.size(); i--;) {
      Block block = idle_[i];
      if (block.capacity < capacity || block.capacity > capacity + capacity / 3) continue;
      idle_.erase(idle_.begin() + i);
      total_ -= block.capacity;
      return block;
    }
    lock.unlock();
    return allocate(capacity);
  }

  void put(Block block) {
    std::lock_guard lock(mutex_);
    idle_.push_back(block);
    total_ += block.capacity;
    if (total_ <= kSpare) return;
    size_t largest = 0;
    for (Block idle : idle_) largest = std::max(largest, idle.capacity);
    while (total_ > std::max(kSpare, 2 * largest)) {
      total_ -= idle_.front().capacity;
      release(idle_.front());
      idle_.erase(idle_.begin());
    }
  }

 private:
  Shelf() {
    idle_.reserve(1024);
#ifndef _WIN32
    pthread_atfork([] { get().mutex_.lock(); }, [] { get().mutex_.unlock(); }, [] { get().mutex_.unlock(); });
#endif
  }

  std::mutex mutex_;
  std::vector<Block> idle_;
  size_t total_ = 0;
};

// Made at load time, before the thread pool: fork handlers run newest first, and tasks must be able to
// take the shelf's lock while the pool waits for them.
Shelf& shelf = Shelf::get();

bool pooled(size_t capacity) { return capacity >= kSmallest && capacity <= kLargest; }

}  // namespace

Buffer::Buffer(size_t size) {
  Block block = pooled(size) ? shelf.take(rounded(size)) : allocate(std::max<size_t>(size, 1));
  data_ = block.data;
  capacity_ = block.capacity;
}

Buffer::~Buffer() {
  if (!data_) return;
  if (pooled(capacity_)) shelf.put({data_, capacity_});
  else release({data_, capacity_});
}

}  // namespace plait
