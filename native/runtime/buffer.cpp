#include "runtime/buffer.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <new>

#ifdef _WIN32
#include <malloc.h>
#else
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace plait {
namespace {

constexpr size_t kSmallest = 64 << 10;  // the system's allocator recycles smaller blocks well
constexpr size_t kLargest = 1 << 30;

// The most idle memory that is kept. It must exceed what one read gives back at once, and reads grow with the threads.
std::atomic<size_t> most_idle{64 << 20};

struct Block {
  u8* data;
  size_t capacity;
};

#ifndef _WIN32
constexpr size_t kHugePage = 2 << 20;
const size_t page = size_t(sysconf(_SC_PAGESIZE));

size_t mapped_size(size_t capacity) { return (capacity + 4096 + page - 1) / page * page; }

// Blocks start at different places in their pages. Otherwise one row of all of a batch's columns would share one set
// of the CPU's cache, and push each other out of it.
void* map(size_t capacity) {
  static std::atomic<size_t> count{0};
  size_t size = mapped_size(capacity), slack = capacity >= kHugePage ? kHugePage : 0;
  void* found = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (found == MAP_FAILED) return nullptr;
  u8* start = static_cast<u8*>(found);
  if (slack) {
    size_t before = -uintptr_t(start) % kHugePage;
    if (before) munmap(start, before);
    munmap((start += before) + size, slack - before);
#ifdef MADV_HUGEPAGE
    madvise(start, size, MADV_HUGEPAGE);
#endif
  }
  return start + count++ * 5 % 64 * 64;
}
#endif

Block allocate(size_t capacity) {
#ifdef _WIN32
  void* data = _aligned_malloc(capacity, 64);
#else
  void* data = nullptr;
  if (capacity < kSmallest) {
    if (posix_memalign(&data, 64, capacity)) data = nullptr;
  } else {
    data = map(capacity);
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
  munmap(block.data - uintptr_t(block.data) % 4096, mapped_size(block.capacity));
#endif
}

// Four sizes to each doubling, so that batches of nearly equal size share blocks.
size_t rounded(size_t size) {
  size_t step = kSmallest / 4;
  while (step * 8 <= size) step *= 2;
  return (size + step - 1) / step * step;
}

// Idle blocks by their capacity, of which there are a few dozen. A large host has thousands of blocks.
class Idle {
 public:
  // Newest first: it is the likeliest to be in cache.
  Block take(size_t capacity) {
    auto found = sizes_.lower_bound(capacity);
    while (found != sizes_.end() && found->second.empty()) found++;
    if (found == sizes_.end() || found->first > capacity + capacity / 3) return {};
    Block block{found->second.back().data, found->first};
    found->second.pop_back(), total_ -= block.capacity;
    return block;
  }

  void put(Block block) { sizes_[block.capacity].push_back({block.data, turn_++}), total_ += block.capacity; }

  // Takes the oldest block, if all together hold more than `most` bytes.
  Block excess(size_t most) {
    if (total_ <= most) return {};
    auto turn = [](auto& size) { return size.second.empty() ? UINT64_MAX : size.second.front().turn; };
    auto oldest = std::min_element(sizes_.begin(), sizes_.end(), [&](auto& a, auto& b) { return turn(a) < turn(b); });
    Block block{oldest->second.front().data, oldest->first};
    oldest->second.pop_front(), total_ -= block.capacity;
    return block;
  }

  size_t largest() const {
    auto found = std::find_if(sizes_.rbegin(), sizes_.rend(), [](auto& size) { return !size.second.empty(); });
    return found == sizes_.rend() ? 0 : found->first;
  }

 private:
  struct Kept {
    u8* data;
    u64 turn;
  };

  std::map<size_t, std::deque<Kept>> sizes_;
  size_t total_ = 0;
  u64 turn_ = 0;
};

// What all threads share. No system call is made under its lock.
class Shelf {
 public:
  static Shelf& get() {
    static Shelf* shelf = new Shelf;
    return *shelf;
  }

  Block take(size_t capacity) {
    std::unique_lock lock(mutex_);
    Block block = idle_.take(capacity);
    lock.unlock();
    return block.data ? block : allocate(capacity);
  }

  void put(Block block) {
    std::unique_lock lock(mutex_);
    idle_.put(block);
    const size_t most = std::max<size_t>(most_idle, 2 * idle_.largest());
    for (Block oldest; (oldest = idle_.excess(most)).data; lock.lock()) {
      lock.unlock();
      release(oldest);
    }
  }

 private:
  Shelf() {
#ifndef _WIN32
    pthread_atfork([] { get().mutex_.lock(); }, [] { get().mutex_.unlock(); }, [] { get().mutex_.unlock(); });
#endif
  }

  std::mutex mutex_;
  Idle idle_;
};

// Made at load time, before the thread pool: fork handlers run newest first, and tasks must be able to
// take the shelf's lock while the pool waits for them.
Shelf& shelf = Shelf::get();

// A worker's scratch comes and goes with each row or task, and so is kept where it needs no lock.
constexpr size_t kAtHand = 8 << 20;
thread_local Idle* at_hand = nullptr;

Block take(size_t capacity) {
  Block block = at_hand ? at_hand->take(capacity) : Block{};
  return block.data ? block : shelf.take(capacity);
}

void put(Block block) {
  if (!at_hand || block.capacity > kAtHand) return shelf.put(block);
  at_hand->put(block);
  while ((block = at_hand->excess(kAtHand)).data) shelf.put(block);
}

bool pooled(size_t capacity) { return capacity >= kSmallest && capacity <= kLargest; }

}  // namespace

Buffer::Buffer(size_t size) {
  Block block = pooled(size) ? take(rounded(size)) : allocate(std::max<size_t>(size, 1));
  data_ = block.data;
  capacity_ = block.capacity;
}

Buffer::~Buffer() {
  if (!data_) return;
  if (pooled(capacity_)) put({data_, capacity_});
  else release({data_, capacity_});
}

void keep_buffers_at_hand() { at_hand = new Idle; }

void size_buffers_for(int threads) { most_idle = size_t(std::max(threads, 2)) * (32 << 20); }

}  // namespace plait
