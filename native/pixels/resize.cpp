#include "pixels/resize.h"

#include <algorithm>
#include <type_traits>
#include <vector>

#include "pixels/pick.h"
#include "runtime/buffer.h"

#ifdef PLAIT_X86
#include <immintrin.h>
#endif

namespace plait {
namespace {

// Each product in the 16-bit passes is rounded down by up to 1/256 of a level, so there must not be too many.
constexpr size_t kMostFixedTaps = 2 * kMostPlanarShrink;

// The weights in 1/65536ths, each twice over, so that a 32-bit broadcast fills a vector. Rounding the running sum
// keeps their total exact, but for the one unit that a lone weight could not hold.
std::vector<u32> fixed(const Filter& filter) {
  std::vector<u32> pairs(filter.weights.size());
  for (size_t i = 0; i < filter.outputs(); i++) {
    double sum = 0;
    u32 before = 0;
    for (size_t at = i * filter.taps, end = at + filter.taps; at < end; at++) {
      u32 after = u32((sum += filter.weights[at]) * 65535 + 0.5);
      pairs[at] = (after - std::exchange(before, after)) * 0x10001u;
    }
  }
  return pairs;
}

Filter whole_height(const Region& from, const Canvas& to) { return {from.height, to.height, {0, to.height, false}}; }
Filter whole_width(const Region& from, const Canvas& to) { return {from.width, to.width, {0, to.width, to.mirrored}}; }

template <class T>
void resize_floating(const Region& from, const Canvas& to, const Filter& down, const Filter& across, size_t channels) {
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
constexpr u16 first_bias(size_t taps) { return u16(taps / 2); }
constexpr u16 second_bias(size_t taps) { return u16(128 + taps / 2); }

// What it takes to resize bytes from a region of one size.
struct Passes {
  Passes(const Region& from, const Filter& down, const Filter& across, size_t channels)
      : down(down), across(across), down_weights(fixed(down)), across_weights(fixed(across)), channels(channels), length(from.columns() * channels) {}

  bool vectorised() const { return length >= 32 && across.first.size() * channels >= 16; }

  const Filter &down, &across;
  std::vector<u32> down_weights, across_weights;
  size_t channels, length;  // values in a row of the region
};

bool few_taps(const Filter& down, const Filter& across) { return 2 * std::max(down.step, across.step) <= kMostFixedTaps; }

// JFIF's conversion to RGB. A factor, in 1/32768ths, also takes a colour difference from 8.8 to 10.6 fixed point.
constexpr short colour_factor(double factor) { return short(factor * 8192 + 0.5); }
constexpr short kRedOfCr = colour_factor(1.402), kGreenOfCb = colour_factor(0.344136), kGreenOfCr = colour_factor(0.714136),
                kBlueOfCb = colour_factor(1.772);
constexpr u16 kNoColour = (128 << 8) + 128;
constexpr short kBrightest = (256 << 6) - 1;

PLAIT_INLINE u16 scaled(u16 value, u32 weight) { return u16(u32(value) * u16(weight) >> 16); }

// Row `y` of the result, in 8.8 fixed point.
void filter_row(const Region& from, const Passes& passes, size_t y, u16* __restrict line, u16* __restrict out) {
  const Filter &down = passes.down, &across = passes.across;
  size_t length = passes.length, channels = passes.channels;
  std::fill_n(line, length, first_bias(down.count[y]));
  for (size_t tap = 0; tap < down.count[y]; tap++) {
    const u8* __restrict row = from.data + (down.first[y] + tap) * from.stride;
    u32 weight = passes.down_weights[y * down.taps + tap];
    for (size_t i = 0; i < length; i++) line[i] = u16(line[i] + scaled(u16(row[i] << 8), weight));
  }
  for (size_t x = 0; x < across.first.size(); x++) {
    const u32* weights = &passes.across_weights[x * across.taps];
    for (size_t channel = 0; channel < channels; channel++) {
      const u16* in = line + across.first[x] * channels + channel;
      u32 sum = second_bias(across.taps);
      for (size_t tap = 0; tap < across.count[x]; tap++) sum += scaled(in[tap * channels], weights[tap]);
      *out++ = u16(sum);
    }
  }
}

void resize_portable(const Region& from, const Canvas& to, const Passes& passes) {
  std::vector<u16> line(passes.length), row(to.width * passes.channels);
  for (size_t y = 0; y < to.height; y++) {
    filter_row(from, passes, y, line.data(), row.data());
    std::transform(row.begin(), row.end(), to.data + y * row.size(), [](u16 value) { return u8(value >> 8); });
  }
}

void resize_portable(const Planes& from, const Canvas& to, const Passes& luma, const Passes& chroma) {
  std::vector<u16> line(std::max(luma.length, chroma.length)), brightness(to.width), blue(to.width), red(to.width);
  auto part = [](u16 difference, int factor) { return ((int(difference) - kNoColour) * factor + 0x4000) >> 15; };
  auto level = [](int value) { return u8(std::clamp<int>(value, 0, kBrightest) >> 6); };
  for (size_t y = 0; y < to.height; y++) {
    filter_row(from.luma, luma, y, line.data(), brightness.data());
    filter_row(from.blue, chroma, y, line.data(), blue.data());
    filter_row(from.red, chroma, y, line.data(), red.data());
    u8* out = to.data + y * to.width * 3;
    for (size_t x = 0; x < to.width; x++) {
      int grey = brightness[x] >> 2;
      *out++ = level(grey + part(red[x], kRedOfCr));
      *out++ = level(grey - part(blue[x], kGreenOfCb) - part(red[x], kGreenOfCr));
      *out++ = level(grey + part(blue[x], kBlueOfCb));
    }
  }
}

#ifdef PLAIT_X86

// The vector path makes a band of 16 output rows at a time. It transposes the band between the passes, so that a
// vector holds one value from each row, and the second pass is as plain as the first for any number of channels.
constexpr size_t kBand = 16;
using Vector = __m256i;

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
      Vector* out = columns + std::min(next, length - 32) + part % 2 * 16 + part / 2 * 8;
      for (size_t i = 0; i < 8; i++) store_vector(out + i, v[i]);
    }
  }
}

// The second pass. Every output takes the same number of taps, the spare ones with no weight, which keeps branches
// out of the loop. `Taps` and `Channels` are those numbers, or 0 for any.
template <size_t Taps, size_t Channels>
PLAIT_AVX2 void filter_across(const Vector* columns, const Passes& passes, Vector* out) {
  constexpr size_t kGroup = Channels ? Channels : 1;
  size_t taps = Taps ? Taps : passes.across.taps, channels = Channels ? Channels : passes.channels;
  const u32* weights = passes.across_weights.data();
  Vector bias = _mm256_set1_epi16(short(second_bias(taps)));
  for (u32 first : passes.across.first) {
    for (size_t channel = 0; channel < channels; channel += kGroup) {
      const Vector* in = columns + first * channels + channel;
      Vector sums[kGroup];
      for (Vector& sum : sums) sum = bias;
      for (size_t tap = 0; tap < taps; tap++, in += channels) {
        Vector factor = _mm256_set1_epi32(int(weights[tap]));
        for (size_t i = 0; i < kGroup; i++) sums[i] = _mm256_add_epi16(sums[i], _mm256_mulhi_epu16(in[i], factor));
      }
      for (Vector sum : sums) *out++ = sum;
    }
    weights += taps;
  }
}

template <size_t Channels>
auto across_for(size_t taps) {
  constexpr decltype(&filter_across<0, 0>) kUnrolled[] = {filter_across<0, Channels>, filter_across<0, Channels>, filter_across<2, Channels>,
                                                          filter_across<3, Channels>, filter_across<4, Channels>, filter_across<5, Channels>};
  return kUnrolled[taps < std::size(kUnrolled) ? taps : 0];
}

// Both passes over one band after another, with the memory that lies between them.
class Bands {
 public:
  // An odd number of cache lines to a row keeps the band's rows out of each other's cache sets.
  explicit Bands(const Passes& passes)
      : passes_(passes), pitch_(((passes.length + 31) / 32 | 1) * 32), spare_(passes.across.taps * passes.channels),
        scratch_((pitch_ + passes.length + spare_) * sizeof(Vector)) {
    std::memset(scratch_.data() + (pitch_ + passes.length) * sizeof(Vector), 0, spare_ * sizeof(Vector));
  }

  // Rows `top` to `top + height` of the result in 8.8 fixed point, as a vector for each value of a row.
  PLAIT_AVX2 void filter(const Region& from, size_t top, size_t height, Vector* out) const {
    constexpr decltype(&filter_down<0>) kUnrolled[] = {filter_down<0>, filter_down<1>, filter_down<2>, filter_down<3>, filter_down<4>, filter_down<5>};
    const Filter& down = passes_.down;
    u16* rows = reinterpret_cast<u16*>(scratch_.data());
    Vector* columns = reinterpret_cast<Vector*>(scratch_.data()) + pitch_;
    for (size_t y = top; y < top + height; y++) {
      u32 count = down.count[y];
      kUnrolled[count < std::size(kUnrolled) ? count : 0](from.data + down.first[y] * from.stride, from.stride, passes_.length,
                                                         &passes_.down_weights[y * down.taps], count, rows + (y - top) * pitch_);
    }
    std::fill(rows + height * pitch_, rows + kBand * pitch_, u16(0));
    stand_up(rows, pitch_, passes_.length, columns);
    (passes_.channels == 1 ? across_for<1> : passes_.channels == 3 ? across_for<3> : across_for<0>)(passes_.across.taps)(columns, passes_, out);
  }

 private:
  const Passes& passes_;
  size_t pitch_, spare_;
  Buffer scratch_;
};

PLAIT_AVX2_INLINE Vector colour_part(Vector difference, short factor) {
  return _mm256_mulhrs_epi16(_mm256_sub_epi16(difference, _mm256_set1_epi16(short(kNoColour))), _mm256_set1_epi16(factor));
}

PLAIT_AVX2_INLINE Vector colour_level(Vector value) {
  return _mm256_slli_epi16(_mm256_min_epi16(_mm256_max_epi16(value, _mm256_setzero_si256()), _mm256_set1_epi16(kBrightest)), 2);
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

PLAIT_AVX2 void resize_avx2(const Region& from, const Canvas& to, const Passes& passes) {
  size_t length = to.width * passes.channels;
  Bands bands(passes);
  Buffer scratch(length * sizeof(Vector));
  Vector* results = reinterpret_cast<Vector*>(scratch.data());
  for (size_t top = 0; top < to.height; top += kBand) {
    size_t height = std::min(kBand, to.height - top);
    bands.filter(from, top, height, results);
    lay_down(results, length, height, to.data + top * length);
  }
}

PLAIT_AVX2 void resize_avx2(const Planes& from, const Canvas& to, const Passes& luma, const Passes& chroma) {
  size_t width = to.width;
  Bands luma_bands(luma), chroma_bands(chroma);
  Buffer scratch(6 * width * sizeof(Vector));
  Vector *brightness = reinterpret_cast<Vector*>(scratch.data()), *blue = brightness + width, *red = blue + width, *rgb = red + width;
  for (size_t top = 0; top < to.height; top += kBand) {
    size_t height = std::min(kBand, to.height - top);
    luma_bands.filter(from.luma, top, height, brightness);
    chroma_bands.filter(from.blue, top, height, blue);
    chroma_bands.filter(from.red, top, height, red);
    for (size_t x = 0; x < width; x++) {
      // The batch is seldom in cache, and sixteen rows at once are too many for the hardware to foresee.
      PLAIT_PREFETCH(to.data + 3 * (top * width + x * height));
      Vector grey = _mm256_srli_epi16(brightness[x], 2), cb = blue[x], cr = red[x];
      rgb[3 * x] = colour_level(_mm256_add_epi16(grey, colour_part(cr, kRedOfCr)));
      rgb[3 * x + 1] = colour_level(_mm256_sub_epi16(grey, _mm256_add_epi16(colour_part(cb, kGreenOfCb), colour_part(cr, kGreenOfCr))));
      rgb[3 * x + 2] = colour_level(_mm256_add_epi16(grey, colour_part(cb, kBlueOfCb)));
    }
    lay_down(rgb, 3 * width, height, to.data + top * 3 * width);
  }
}

#endif

}  // namespace

template <class T>
void resample(const Region& from, const Filter& down, const Filter& across, size_t channels, u8* out) {
  Canvas to{out, down.outputs(), across.outputs(), false};
  if (!std::is_same_v<T, u8>) return resize_floating<T>(from, to, down, across, channels);
  if (down.overshoots) return resample_overshooting(from, down, across, channels, out);
  if (!few_taps(down, across)) return resize_floating<T>(from, to, down, across, channels);
  Passes passes(from, down, across, channels);
#ifdef PLAIT_X86
  if (use_avx2() && passes.vectorised()) return resize_avx2(from, to, passes);
#endif
  resize_portable(from, to, passes);
}

template <class T>
void resize_bilinear(const Region& from, const Canvas& to, size_t channels) {
  if (from.height == double(to.height) && from.width == double(to.width)) return resize_nearest(from, to, channels * sizeof(T));
  resample<T>(from, whole_height(from, to), whole_width(from, to), channels, to.data);
}

template void resample<u8>(const Region&, const Filter&, const Filter&, size_t, u8*);
template void resample<float>(const Region&, const Filter&, const Filter&, size_t, u8*);
template void resample<double>(const Region&, const Filter&, const Filter&, size_t, u8*);
template void resize_bilinear<u8>(const Region&, const Canvas&, size_t);
template void resize_bilinear<float>(const Region&, const Canvas&, size_t);
template void resize_bilinear<double>(const Region&, const Canvas&, size_t);

void resize_to_rgb(const Planes& from, const Canvas& to) {
  Filter filters[] = {whole_height(from.luma, to), whole_width(from.luma, to), whole_height(from.blue, to), whole_width(from.blue, to)};
  if (!few_taps(filters[0], filters[1]) || !few_taps(filters[2], filters[3])) throw std::invalid_argument("the planes are too large for the canvas");
  Passes luma(from.luma, filters[0], filters[1], 1), chroma(from.blue, filters[2], filters[3], 1);
#ifdef PLAIT_X86
  if (use_avx2() && luma.vectorised() && chroma.vectorised()) return resize_avx2(from, to, luma, chroma);
#endif
  resize_portable(from, to, luma, chroma);
}

void resize_nearest(const Region& from, const Canvas& to, size_t pixel_bytes) {
  auto nearest = [](size_t inputs, size_t outputs) {
    Picks picks(outputs);
    for (size_t i = 0; i < outputs; i++) picks[i] = i64(inputs == outputs ? i : (2 * u64(i) + 1) * inputs / (2 * outputs));
    return picks;
  };
  Picks columns = nearest(from.columns(), to.width);
  if (to.mirrored) std::reverse(columns.begin(), columns.end());
  pick(from, nearest(from.rows(), to.height), columns, pixel_bytes, nullptr, to.data);
}

}  // namespace plait
