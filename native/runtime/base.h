// Types and helpers that every kernel shares. All supported machines are little-endian.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

#if defined(__GNUC__)
#define PLAIT_INLINE inline __attribute__((always_inline))
#define PLAIT_INLINE_LAMBDA __attribute__((always_inline))
#define PLAIT_PREFETCH(p) __builtin_prefetch(p, 0, 2)
#define PLAIT_LIKELY(x) __builtin_expect(!!(x), 1)
#else
#define PLAIT_INLINE inline
#define PLAIT_INLINE_LAMBDA
#define PLAIT_PREFETCH(p) ((void)(p))
#define PLAIT_LIKELY(x) (x)
#endif

#if defined(__x86_64__) && defined(__GNUC__)
#define PLAIT_X86 1
#define PLAIT_AVX2 __attribute__((target("avx2,bmi2")))
#define PLAIT_AVX2_INLINE PLAIT_AVX2 PLAIT_INLINE
#endif

namespace plait {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i64 = std::int64_t;

struct Bytes {
  const u8* data = nullptr;
  size_t size = 0;

  const u8* end() const { return data + size; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data), size}; }
};

inline Bytes bytes_of(std::string_view text) { return {reinterpret_cast<const u8*>(text.data()), text.size()}; }

template <class T>
PLAIT_INLINE T load(const u8* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
PLAIT_INLINE void store(u8* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// A fault in the user's data. Each layer fills in what it knows of the place as the error passes.
struct DataError : std::runtime_error {
  enum Kind { Loss, Parse };

  DataError(Kind kind, const std::string& reason) : std::runtime_error(reason), kind(kind) {}

  Kind kind;
  std::string path, feature;
  i64 offset = -1, record = -1;
  i64 step = -1;  // of the row program
};

// A file that could not be read.
struct FileError : std::runtime_error {
  FileError(int code, const std::string& path) : std::runtime_error(path), code(code) {}

  int code;  // errno
};

// Whether kernels may use the CPU's vector and CRC instructions. Tests turn it off to reach the portable twins.
inline std::atomic<bool> accelerate{true};
inline bool accelerated() { return accelerate.load(std::memory_order_relaxed); }
inline void set_accelerated(bool on) { accelerate = on; }
#ifdef PLAIT_X86
inline bool use_avx2() { return accelerated() && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"); }
#endif

}  // namespace plait
