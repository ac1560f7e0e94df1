// Recycled memory for batches. A fresh multi-megabyte allocation is page-faulted in on every use, which
// costs more than filling it.
#pragma once

#include <utility>

#include "runtime/base.h"

namespace plait {

// Uninitialised memory, aligned to 64 bytes, that returns to the pool when dropped.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size);
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }
  ~Buffer();

  u8* data() const { return data_; }
  size_t capacity() const { return capacity_; }
  bool holds(const u8* at) const { return uintptr_t(at) - uintptr_t(data_) < capacity_; }
  // Keeps its memory if that is enough.
  u8* reserve(size_t size) { return data_ && size <= capacity_ ? data_ : (*this = Buffer(size)).data_; }

 private:
  u8* data_ = nullptr;
  size_t capacity_ = 0;
};

// From now on this thread, which must never end, recycles some memory by itself.
void keep_buffers_at_hand();
// Keeps enough idle memory for the reads of so many threads.
void size_buffers_for(int threads);

// A growing array of plain values in pooled memory.
template <class T>
class Growing {
 public:
  Growing() = default;
  // So many values, which are not set.
  explicit Growing(size_t size) : buffer_(size * sizeof(T)), size_(size) {}

  T* data() const { return reinterpret_cast<T*>(buffer_.data()); }
  T* begin() const { return data(); }
  T* end() const { return data() + size_; }
  T& operator[](size_t at) const { return data()[at]; }
  size_t size() const { return size_; }
  void resize(size_t size) { size_ = size; }

  // Space for `count` more values, which `resize` then keeps.
  PLAIT_INLINE T* room(size_t count) {
    if ((size_ + count) * sizeof(T) > buffer_.capacity()) grow(count);
    return data() + size_;
  }

  void append(const void* values, size_t count) {
    if (count) std::memcpy(static_cast<void*>(room(count)), values, count * sizeof(T));
    size_ += count;
  }

  PLAIT_INLINE void push(T value) {
    *room(1) = value;
    size_++;
  }

 private:
  void grow(size_t count) {
    Buffer larger((2 * size_ + count) * sizeof(T) + 256);
    if (size_) std::memcpy(larger.data(), buffer_.data(), size_ * sizeof(T));
    buffer_ = std::move(larger);
  }

  Buffer buffer_;
  size_t size_ = 0;
};

}  // namespace plait
