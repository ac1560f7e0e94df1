#include "resize.h"

#include <algorithm>
#include <type_traits>
#include <vector>

#include "buffer.h"

#ifdef PLAIT_X86
#include <immintrin.h>
#endif

namespace plait {
namespace {

using u16 = std::uint16_t;

// Each product in the 16-bit passes is rounded down by up to 1/256 of a level, so there must not be too many.
constexpr size_t kMostFixedTaps = 40;

// Along one axis, output i is a weighted sum of `count[i]` inputs from `first[i]` on: a triangle filter, which
// widens when shrinking so that every input counts.
struct Filter {
  Filter(double extent, size_t outputs, bool mirrored) : first(outputs), count(outputs) {
    double step = extent / double(outputs), radius = std::max(step, 1.0), inputs = std::ceil(extent);
    taps = size_t(std::min(std::ceil(2 * radius), inputs));
    weights.resize(outputs * taps);
    for (size_t i = 0; i < outputs; i++) {
      double centre = (double(mirrored ? outputs - 1 - i : i) + 0.5) * step - 0.5, total = 0;
      first[i] = u32(centre < radius ? 0 : size_t(centre - radius) + 1);
      double* row = &weights[i * taps];
      for (double at = first[i]; count[i] < taps && at < inputs && at < centre + radius; at++) {
        total += row[count[i]++] = radius - std::abs(at - centre);
      }
      double share = 1 / total;
      for (u32 tap = 0; tap < count[i]; tap++) row[tap] *= share;
    }
  }

  // The weights in 1/65536ths, each twice over, so that a 32-bit broadcast fills a vector. Rounding the running sum
  // keeps their total exact, but for the one unit that a lone weight could not hold.
  std::vector<u32> fixed() const {
    std::vector<u32> pairs(weights.size());
    for (size_t i = 0; i < first.size(); i++) {
      double sum = 0;
      for (u32 tap = 0, before = 0; tap < count[i]; tap++) {
        u32 after = u32((sum += weights[i * taps + tap]) * 65535 + 0.5);
        pairs[i * taps + tap] = (after - before) * 0x10001u;
        before = after;
      }
    }
    return pairs;
  }

  size_t taps;  // the most that an output has
  std::vector<u32> first, count;
  std::vector<double> weights;
};

template <class T>
void resize_floating(const Region& from, const Canvas& to, size_t channels, const Filter& down, const Filter& across) {
  using Real = std::conditional_t<std::is_same_v<T, float>, float, double>;
  std::vector<Real> line(from.columns() * channels);
  T* out = reinterpret_cast<T*>(to.data);
  for (size_t y = 0; y < to.height; y++) {
    std::fill(line.begin(), line.end(), Real(0));
    for (size_t tap = 0; tap < down.count[y]; tap++) {
      const T* row = reinterpret_cast<const T*>(from.data + (down.first[y] + tap) * from.stride);
      Real weight = Real(down.weights[y * down.taps + tap]);
      for (size_t i = 0; i < line.size(); i++) line[i] += weight * Real(row[i]);
    }
    for (size_t x = 0; x < to.width; x++) {
      for (size_t channel = 0; channel < channels; channel++) {
        const Real* in = &line[across.first[x] * channels + channel];
        double sum = 0;
        for (size_t tap = 0; tap < across.count[x]; tap++) sum += across.weights[x * across.taps + tap] * in[tap * channels];
        *out++ = T(std::is_integral_v<T> ? sum + 0.5 : sum);
      }
    }
  }
}

// Bytes are filtered down the columns into 8.8 fixed point, and that along the rows. The sums start at what makes
// up for rounding the products down; the second has the half that rounds the result, too.
constexpr u16 first_bias(u32 taps) { return u16(taps / 2); }
constexpr u16 second_bias(u32 taps) { return u16(128 + taps / 2); }

PLAIT_INLINE u16 scaled(u16 value, u32 weight) { return u16(u32(value) * u16(weight) >> 16); }

void resize_portable(const Region& from, const Canvas& to, size_t channels, const Filter& down, const Filter& across) {
  std::vector<u32> down_weights = down.fixed(), across_weights = across.fixed();
  size_t length = from.columns() * channels;
  std::vector<u16> sums(length);
  u16* __restrict line = sums.data();
  u8* out = to.data;
  for (size_t y = 0; y < to.height; y++) {
    std::fill_n(line, length, first_bias(down.count[y]));
    for (size_t tap = 0; tap < down.count[y]; tap++) {
      const u8* __restrict row = from.data + (down.first[y] + tap) * from.stride;
      u32 weight = down_weights[y * down.taps + tap];
      for (size_t i = 0; i < length; i++) line[i] = u16(line[i] + scaled(u16(row[i] << 8), weight));
    }
    for (size_t x = 0; x < to.width; x++) {
      const u32* weights = &across_weights[x * across.taps];
      u32 count = across.count[x];
      for (size_t channel = 0; channel < channels; channel++) {
        const u16* in = line + across.first[x] * channels + channel;
        u32 sum = second_bias(count);
        for (size_t tap = 0; tap < count; tap++) sum += scaled(in[tap * channels], weights[tap]);
        *out++ = u8(sum >> 8);
      }
    }
  }
}

#ifdef PLAIT_X86

// The vector path makes a band of 16 output rows at a time. It transposes the band between the passes, so that a
// vector holds one value from each row, and the second pass is as plain as the first for any number of channels.
constexpr size_t kBand = 16;
using Vector = __m256i;

#define PLAIT_AVX2_INLINE PLAIT_AVX2 PLAIT_INLINE

PLAIT_AVX2_INLINE Vector load_vector(const void* from) { return _mm256_loadu_si256(static_cast<const Vector*>(from)); }
PLAIT_AVX2_INLINE void store_vector(void* to, Vector value) { _mm256_storeu_si256(static_cast<Vector*>(to), value); }

// Transposes the 8 × 8 words in each half of the vectors.
PLAIT_AVX2_INLINE void transpose(Vector (&v)[8]) {
  Vector a[8], b[8];
  for (int i = 0; i < 4; i++) {
    a[i] = _mm256_unpacklo_epi16(v[2 * i], v[2 * i + 1]);
    a[i + 4] = _mm256_unpackhi_epi16(v[2 * i], v[2 * i + 1]);
  }
  for (int i = 0; i < 4; i++) {
    b[i / 2 * 4 + i % 2] = _mm256_unpacklo_epi32(a[2 * i], a[2 * i + 1]);
    b[i / 2 * 4 + i % 2 + 2] = _mm256_unpackhi_epi32(a[2 * i], a[2 * i + 1]);
  }
  for (int i = 0; i < 4; i++) {
    v[2 * i] = _mm256_unpacklo_epi64(b[2 * i], b[2 * i + 1]);
    v[2 * i + 1] = _mm256_unpackhi_epi64(b[2 * i], b[2 * i + 1]);
  }
}

// One row of the first pass, of at least 32 values. `Taps` is the count if it is small enough to unroll, or 0.
template <u32 Taps>
PLAIT_AVX2 void filter_down(const u8* in, size_t stride, size_t length, const u32* weights, u32 count, u16* out) {
  if (Taps) count = Taps;
  Vector factors[Taps ? Taps : kMostFixedTaps], zero = _mm256_setzero_si256(), bias = _mm256_set1_epi16(short(first_bias(count)));
  for (u32 tap = 0; tap < count; tap++) factors[tap] = _mm256_set1_epi32(int(weights[tap]));
  for (size_t next = 0; next < length; next += 32) {
    size_t at = std::min(next, length - 32);
    Vector low = bias, high = bias;
    for (u32 tap = 0; tap < count; tap++) {
      Vector bytes = load_vector(in + tap * stride + at);
      low = _mm256_add_epi16(low, _mm256_mulhi_epu16(_mm256_unpacklo_epi8(zero, bytes), factors[tap]));
      high = _mm256_add_epi16(high, _mm256_mulhi_epu16(_mm256_unpackhi_epi8(zero, bytes), factors[tap]));
    }
    store_vector(out + next, low);
    store_vector(out + next + 16, high);
  }
}

// Turns the band's rows, which are in the order that unpacking left them, into a vector for each of their values.
PLAIT_AVX2 void stand_up(const u16* rows, size_t pitch, size_t length, Vector* columns) {
  for (size_t next = 0; next < length; next += 32) {
    for (size_t part = 0; part < 4; part++) {
      const u16* in = rows + next + 8 * part;
      Vector v[8];
      for (size_t i = 0; i < 8; i++) {
        v[i] = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(in + (i + 8) * pitch), reinterpret_cast<const __m128i*>(in + i * pitch));
      }
      transpose(v);
      std::copy_n(v, 8, columns + std::min(next, length - 32) + part % 2 * 16 + part / 2 * 8);
    }
  }
}

// The second pass. `Channels` is their number, or 0 for any.
template <size_t Channels>
PLAIT_AVX2 void filter_across(const Vector* columns, size_t channels, const Filter& across, const u32* weights, Vector* out) {
  constexpr size_t kGroup = Channels ? Channels : 1;
  if (Channels) channels = Channels;
  const u32 *firsts = across.first.data(), *counts = across.count.data();
  for (size_t x = 0, width = across.first.size(), taps = across.taps; x < width; x++, weights += taps) {
    u32 count = counts[x];
    for (size_t channel = 0; channel < channels; channel += kGroup) {
      const Vector* in = columns + firsts[x] * channels + channel;
      Vector sums[kGroup];
      for (Vector& sum : sums) sum = _mm256_set1_epi16(short(second_bias(count)));
      for (u32 tap = 0; tap < count; tap++, in += channels) {
        Vector factor = _mm256_set1_epi32(int(weights[tap]));
        for (size_t i = 0; i < kGroup; i++) sums[i] = _mm256_add_epi16(sums[i], _mm256_mulhi_epu16(in[i], factor));
      }
      for (Vector sum : sums) *out++ = sum;
    }
  }
}

// Writes the high bytes of at least 16 vectors as the first `rows` rows of the band.
PLAIT_AVX2 void lay_down(const Vector* columns, size_t length, size_t rows, u8* out) {
  Vector high_bytes = _mm256_set1_epi16(short(0xff00));
  for (size_t next = 0; next < length; next += 16) {
    size_t at = std::min(next, length - 16);
    Vector v[8];
    for (size_t i = 0; i < 8; i++) {
      v[i] = _mm256_or_si256(_mm256_srli_epi16(columns[at + 2 * i], 8), _mm256_and_si256(columns[at + 2 * i + 1], high_bytes));
    }
    transpose(v);
    for (size_t i = 0; i < 8; i++) {
      if (i < rows) _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i * length + at), _mm256_castsi256_si128(v[i]));
      if (i + 8 < rows) _mm_storeu_si128(reinterpret_cast<__m128i*>(out + (i + 8) * length + at), _mm256_extracti128_si256(v[i], 1));
    }
  }
}

PLAIT_AVX2 void resize_avx2(const Region& from, const Canvas& to, size_t channels, const Filter& down, const Filter& across) {
  constexpr decltype(&filter_down<0>) kUnrolled[] = {filter_down<0>, filter_down<1>, filter_down<2>, filter_down<3>, filter_down<4>, filter_down<5>};
  std::vector<u32> down_weights = down.fixed(), across_weights = across.fixed();
  // An odd number of cache lines to a row keeps the band's rows out of each other's cache sets.
  size_t length = from.columns() * channels, out_length = to.width * channels, pitch = ((length + 31) / 32 | 1) * 32;
  Buffer scratch((pitch + length + out_length) * sizeof(Vector));
  u16* rows = reinterpret_cast<u16*>(scratch.data());
  Vector *columns = reinterpret_cast<Vector*>(scratch.data()) + pitch, *results = columns + length;
  for (size_t top = 0; top < to.height; top += kBand) {
    size_t height = std::min(kBand, to.height - top);
    for (size_t y = top; y < top + height; y++) {
      u32 count = down.count[y];
      kUnrolled[count < std::size(kUnrolled) ? count : 0](from.data + down.first[y] * from.stride, from.stride, length,
                                                         &down_weights[y * down.taps], count, rows + (y - top) * pitch);
    }
    std::fill(rows + height * pitch, rows + kBand * pitch, u16(0));
    stand_up(rows, pitch, length, columns);
    (channels == 3 ? filter_across<3> : filter_across<0>)(columns, channels, across, across_weights.data(), results);
    lay_down(results, out_length, height, to.data + top * out_length);
  }
}

#endif

// `Size` is the bytes of a pixel, or 0 for any.
template <size_t Size>
void pick_pixels(const u8* row, const std::vector<size_t>& offsets, size_t size, u8* out) {
  if (Size) size = Size;
  for (size_t offset : offsets) out = static_cast<u8*>(std::memcpy(out, row + offset, size)) + size;
}

}  // namespace

template <class T>
void resize_bilinear(const Region& from, const Canvas& to, size_t channels) {
  if (from.height == double(to.height) && from.width == double(to.width)) return resize_nearest(from, to, channels * sizeof(T));
  Filter down(from.height, to.height, false), across(from.width, to.width, to.mirrored);
  if (!std::is_same_v<T, u8> || std::max(down.taps, across.taps) > kMostFixedTaps) return resize_floating<T>(from, to, channels, down, across);
#ifdef PLAIT_X86
  if (use_avx2() && from.columns() * channels >= 32 && to.width * channels >= 16) return resize_avx2(from, to, channels, down, across);
#endif
  resize_portable(from, to, channels, down, across);
}

template void resize_bilinear<u8>(const Region&, const Canvas&, size_t);
template void resize_bilinear<float>(const Region&, const Canvas&, size_t);
template void resize_bilinear<double>(const Region&, const Canvas&, size_t);

void resize_nearest(const Region& from, const Canvas& to, size_t pixel_bytes) {
  auto nearest = [](size_t i, size_t inputs, size_t outputs) { return size_t((2 * u64(i) + 1) * inputs / (2 * outputs)); };
  size_t rows = from.rows(), columns = from.columns(), row_bytes = to.width * pixel_bytes;
  bool whole_rows = columns == to.width && !to.mirrored;
  std::vector<size_t> offsets(whole_rows ? 0 : to.width);
  for (size_t x = 0; x < offsets.size(); x++) offsets[to.mirrored ? to.width - 1 - x : x] = nearest(x, columns, to.width) * pixel_bytes;
  auto pick = pixel_bytes == 1 ? pick_pixels<1> : pixel_bytes == 3 ? pick_pixels<3> : pixel_bytes == 4 ? pick_pixels<4> : pick_pixels<0>;
  for (size_t y = 0; y < to.height; y++) {
    const u8* row = from.data + nearest(y, rows, to.height) * from.stride;
    if (whole_rows) std::memcpy(to.data + y * row_bytes, row, row_bytes);
    else pick(row, offsets, pixel_bytes, to.data + y * row_bytes);
  }
}

}  // namespace plait
