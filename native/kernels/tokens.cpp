#include "kernels/tokens.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/copy.h"
#include "runtime/vectors.h"

namespace plait {
namespace {

#ifdef PLAIT_X86
// The usual case. Whole lines go straight to memory, which saves reading each one first.
PLAIT_AVX2 void stream_widened(const u8* from, size_t count, std::int32_t* to) {
  size_t i = 0;
  for (; i < count && uintptr_t(to + i) % 64; i++) to[i] = load<u16>(from + 2 * i);
  for (size_t stop = i + (count - i) / 16 * 16; i < stop; i += 8) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + i), _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + 2 * i))));
  }
  for (; i < count; i++) to[i] = load<u16>(from + 2 * i);
}
#endif

template <class In, class Out>
void widen(const u8* from, size_t count, u8* to) {
#ifdef PLAIT_X86
  if (std::is_same_v<In, u16> && sizeof(Out) == 4 && count >= 256 && use_avx2()) return stream_widened(from, count, reinterpret_cast<std::int32_t*>(to));
#endif
  bool fits = true;
  vectorised([=, &fits] {
    constexpr size_t kLot = 256 / sizeof(Out);
    Out signs = 0;
    for (size_t first = 0; first < count; first += kLot) {
      // The batch is seldom in cache.
      for (size_t line = 0; line < 256; line += 64) prefetch_at(to, first * sizeof(Out) + 2048 + line);
      const u8* __restrict in = from + first * sizeof(In);
      Out* __restrict out = reinterpret_cast<Out*>(to) + first;
      for (size_t i = 0, lot = std::min(kLot, count - first); i < lot; i++) signs |= out[i] = Out(load<In>(in + i * sizeof(In)));
    }
    fits = std::is_signed_v<In> || signs >= 0;
  });
  if (!fits) throw DataError(DataError::Parse, "an id is too large for int" + std::to_string(8 * sizeof(Out)) + ". Check that dtype is the one that was stored.");
}

template <class Out>
auto widener(int width) {
  switch (width) {
    case 1: return widen<u8, Out>;
    case -1: return widen<std::int8_t, Out>;
    case 2: return widen<u16, Out>;
    case -2: return widen<std::int16_t, Out>;
    case 4: return widen<u32, Out>;
    case -4: return widen<std::int32_t, Out>;
  }
  if (sizeof(Out) != 8 || std::abs(width) != 8) throw std::invalid_argument("the ids have no such width");
  return width < 0 ? widen<i64, i64> : widen<u64, i64>;
}

}  // namespace

void Widen::end(size_t) {
#ifdef PLAIT_X86
  _mm_sfence();
#endif
}

void Widen::run(Row& row) {
  Bytes stored = row.in(0).bytes;
  int width = widths[row.number];
  size_t first = splits ? size_t(splits[row.number]) : row.number * length, count = splits ? size_t(splits[row.number + 1]) - first : length;
  if (stored.size != count * size_t(std::abs(width))) throw std::invalid_argument("the bytes are not those of the row");
  (wide ? widener<i64>(width) : widener<std::int32_t>(width))(stored.data, count, out + first * (wide ? 8 : 4));
}

}  // namespace plait
