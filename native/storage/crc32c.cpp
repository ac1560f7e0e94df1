#include "storage/crc32c.h"

#include <algorithm>

#if defined(PLAIT_X86)
#include <immintrin.h>
#elif defined(__aarch64__) && defined(__GNUC__)
#define PLAIT_ARM 1
#if defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif
#endif

namespace plait {
namespace {

constexpr u32 kPolynomial = 0x82f63b78;

constexpr u32 times_x(u32 value) { return (value >> 1) ^ (value & 1 ? kPolynomial : 0); }

struct SliceTables {
  u32 at[8][256];

  SliceTables() {
    for (u32 byte = 0; byte < 256; byte++) {
      u32 value = byte;
      for (auto& table : at) {
        for (int bit = 0; bit < 8; bit++) value = times_x(value);
        table[byte] = value;
      }
    }
  }
};
const SliceTables slices;

u32 portable(u32 crc, const u8* p, size_t n) {
  for (; n >= 8; p += 8, n -= 8) {
    u64 word = load<u64>(p) ^ crc;
    crc = 0;
    for (int i = 0; i < 8; i++) crc ^= slices.at[7 - i][(word >> 8 * i) & 255];
  }
  for (; n; p++, n--) crc = (crc >> 8) ^ slices.at[0][(crc ^ *p) & 255];
  return crc;
}

#if defined(PLAIT_X86)

// The CRC instruction takes three cycles but can start every cycle, so a block is cut into three lanes.
constexpr size_t kMaxLaneWords = 512;

// at[w] is x^(64w - 33): a carry-less product with it, reduced by one CRC step, moves a CRC past w words.
struct ShiftTable {
  u32 at[2 * kMaxLaneWords + 1] = {};

  ShiftTable() {
    u32 value = 1;
    for (size_t words = 1; words <= 2 * kMaxLaneWords; words++) {
      at[words] = value;
      for (int bit = 0; bit < 64; bit++) value = times_x(value);
    }
  }
};
const ShiftTable shifts;

#define PLAIT_WIDE __attribute__((target("sse4.2,avx512f,vpclmulqdq")))

// Moves 64 bytes on by so many words, keeping what they add to the CRC, and joins them with the bytes that are there.
PLAIT_WIDE inline __m512i fold(__m512i bytes, size_t words, __m512i there) {
  __m512i factors = _mm512_set4_epi64(shifts.at[words], shifts.at[words + 1], shifts.at[words], shifts.at[words + 1]);
  return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(bytes, factors, 0x00), _mm512_clmulepi64_epi128(bytes, factors, 0x11), there, 0x96);
}

// For whole lines of 64 bytes, at least four. Four running lines are folded over the data, and then into one, whose
// CRC is the data's. A line takes so few instructions that many cache misses overlap.
PLAIT_WIDE u32 folded(u32 crc, const u8* p, size_t n) {
  constexpr size_t kAhead = 4096;
  const u8* end = p + n;
  __m512i lines[4];
  for (__m512i& line : lines) line = _mm512_loadu_si512(p), p += 64;
  lines[0] = _mm512_xor_si512(lines[0], _mm512_maskz_set1_epi32(1, int(crc)));
  while (end - p >= 256) {
    size_t ahead = size_t(end - p) >= kAhead + 256 ? kAhead : 0;
#pragma GCC unroll 4
    for (__m512i& line : lines) PLAIT_PREFETCH(p + ahead), line = fold(line, 32, _mm512_loadu_si512(p)), p += 64;
  }
  __m512i last = fold(fold(lines[0], 8, lines[1]), 16, fold(lines[2], 8, lines[3]));
  for (; p < end; p += 64) last = fold(last, 8, _mm512_loadu_si512(p));
  alignas(64) u64 words[8];
  _mm512_store_si512(words, last);
  u64 whole = 0;
  for (u64 word : words) whole = _mm_crc32_u64(whole, word);
  return u32(whole);
}

const bool can_fold = (__builtin_cpu_init(), __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq"));

__attribute__((target("sse4.2,pclmul"))) u32 hardware(u32 crc, const u8* p, size_t n) {
  u64 a = crc;
  if (can_fold && n >= 512) a = folded(crc, p, n - n % 64), p += n - n % 64, n %= 64;
  while (n >= 96) {
    size_t words = std::min(n / 24, kMaxLaneWords), lane = 8 * words;
    u64 b = 0, c = 0;
    const u8 *stop = p + lane, *end = p + n;
    auto step = [&](const u8* at) __attribute__((target("sse4.2"), always_inline)) {
      a = _mm_crc32_u64(a, load<u64>(at));
      b = _mm_crc32_u64(b, load<u64>(at + lane));
      c = _mm_crc32_u64(c, load<u64>(at + 2 * lane));
    };
    // The next block is fetched meanwhile: the hardware's own read-ahead stops at each page's end.
    for (const u8* next = p + 3 * lane; stop - p >= 64; p += 64) {
      if (end - next >= 192) PLAIT_PREFETCH(next), PLAIT_PREFETCH(next + 64), PLAIT_PREFETCH(next + 128), next += 192;
#pragma GCC unroll 8
      for (int word = 0; word < 8; word++) step(p + 8 * word);
    }
    for (; p < stop; p += 8) step(p);
    __m128i crcs = _mm_set_epi64x(i64(b), i64(a));
    __m128i factors = _mm_set_epi64x(shifts.at[words], shifts.at[2 * words]);
    __m128i moved = _mm_xor_si128(_mm_clmulepi64_si128(crcs, factors, 0x00), _mm_clmulepi64_si128(crcs, factors, 0x11));
    a = _mm_crc32_u64(0, u64(_mm_cvtsi128_si64(moved))) ^ c;
    p += 2 * lane;
    n -= 3 * lane;
  }
  for (; n >= 8; p += 8, n -= 8) a = _mm_crc32_u64(a, load<u64>(p));
  crc = u32(a);
  for (; n; p++, n--) crc = _mm_crc32_u8(crc, *p);
  return crc;
}

const bool has_hardware = (__builtin_cpu_init(), __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("pclmul"));

#elif defined(PLAIT_ARM)

u32 hardware(u32 crc, const u8* p, size_t n) {
  for (; n >= 8; p += 8, n -= 8) asm(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(load<u64>(p)));
  for (; n; p++, n--) asm(".arch_extension crc\ncrc32cb %w0, %w0, %w1" : "+r"(crc) : "r"(u32(*p)));
  return crc;
}

#if defined(__linux__)
const bool has_hardware = getauxval(AT_HWCAP) & HWCAP_CRC32;
#elif defined(__APPLE__)
const bool has_hardware = true;
#else
const bool has_hardware = false;
#endif

#else

constexpr auto hardware = portable;
constexpr bool has_hardware = false;

#endif

}  // namespace

u32 crc32c(Bytes bytes) {
  return ~(has_hardware && accelerated() ? hardware(~0u, bytes.data, bytes.size) : portable(~0u, bytes.data, bytes.size));
}

}  // namespace plait
