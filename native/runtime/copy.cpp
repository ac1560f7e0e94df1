#include "runtime/copy.h"

#ifdef PLAIT_X86
#include <immintrin.h>
#endif

namespace plait {

#ifdef PLAIT_X86
PLAIT_AVX2 static size_t copy_lines(u8* to, const u8* from, size_t size) {
  constexpr uintptr_t kAhead = 2048;
  size_t at = 0;
  for (; at + 64 <= size; at += 64) {
    prefetch_at(to, at + kAhead);
    if (at + kAhead < size) PLAIT_PREFETCH(from + at + kAhead);
    for (size_t half : {at, at + 32}) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + half), _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + half)));
    }
  }
  return at;
}

PLAIT_AVX2 static void stream_lines(u8* to, const u8* from, size_t size) {
  for (size_t at = 0; at < size; at += 32) _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at), _mm256_load_si256(reinterpret_cast<const __m256i*>(from + at)));
}
#endif

void FarWriter::flush() {
  bool streamed = false;
#ifdef PLAIT_X86
  if ((streamed = use_avx2() && end_ - start_ == kBlock)) stream_lines(to_, block_, kBlock);
#endif
  if (!streamed) std::memcpy(to_, block_ + start_, end_ - start_);
  to_ += end_ - start_, start_ = end_ = 0;
}

FarWriter::~FarWriter() {
  flush();
#ifdef PLAIT_X86
  _mm_sfence();
#endif
}

void copy_long(u8* to, const u8* from, size_t size) {
  size_t done = 0;
#ifdef PLAIT_X86
  // On AMD's cores the library's copy is the quicker one for a long row.
  static const size_t most = __builtin_cpu_is("amd") ? 8 << 10 : SIZE_MAX;
  if (use_avx2() && size < most) done = copy_lines(to, from, size);
#endif
  std::memcpy(to + done, from + done, size - done);
}

}  // namespace plait
