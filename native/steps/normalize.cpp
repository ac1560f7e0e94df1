// Normalize, which also sets a picture's dtype and layout.
#include <algorithm>

#include "runtime/vectors.h"
#include "steps/steps.h"

namespace plait::augment {
namespace {

// For each channel, what takes a stored value to the result.
struct Line {
  double scale, offset;
};

struct Sides {
  size_t pixels, channels;
  bool planar;
};

// `convert(value, channel)` gives each result.
template <class In, class Out, class Convert>
PLAIT_INLINE void each_value(const In* __restrict from, Out* __restrict to, Sides sides, size_t first, Convert convert) {
  as_pixel_size(sides.channels, [&](auto channels) {
    for (size_t channel = 0; sides.planar && channel < channels; channel++) {
      for (size_t i = first; i < sides.pixels; i++) to[channel * sides.pixels + i] = convert(from[i * channels + channel], channel);
    }
    for (size_t i = first; !sides.planar && i < sides.pixels; i++) {
      for (size_t channel = 0; channel < channels; channel++) to[i * channels + channel] = convert(from[i * channels + channel], channel);
    }
  });
}

#ifdef PLAIT_X86
// Returns how many of the pixels it has done. With `far`, the result is not needed soon, and goes past the cache.
template <bool Far>
PLAIT_AVX2 size_t rgb_to_planes(const u8* from, float* to, size_t pixels, const float* scales, const float* offsets) {
  size_t done = 0;
  // The second load reads four bytes past its pixels.
  for (; done + 18 <= pixels; done += 16) {
    const u8* in = from + 3 * done;
    auto half = [&](size_t at) { return reinterpret_cast<const __m128i*>(in + at); };
    __m256i bytes[] = {_mm256_loadu2_m128i(half(12), half(0)), _mm256_loadu2_m128i(half(36), half(24))};
    for (int channel = 0; channel < 3; channel++) {
      __m256i places = _mm256_add_epi32(_mm256_setr_epi32(0, 3, 6, 9, 0, 3, 6, 9), _mm256_set1_epi32(channel - 256));
      for (size_t part = 0; part < 2; part++) {
        __m256 values = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes[part], places));
        values = _mm256_add_ps(_mm256_mul_ps(values, _mm256_set1_ps(scales[channel])), _mm256_set1_ps(offsets[channel]));
        float* out = to + size_t(channel) * pixels + done + 8 * part;
        Far ? _mm256_stream_ps(out, values) : _mm256_storeu_ps(out, values);
      }
    }
  }
  if (Far) _mm_sfence();
  return done;
}
#endif

template <class In>
void to_floats(const In* from, float* to, Sides sides, const std::vector<Line>& lines, [[maybe_unused]] bool far) {
  std::vector<float> scales, offsets;
  for (Line line : lines) scales.push_back(float(line.scale)), offsets.push_back(float(line.offset));
  size_t done = 0;
#ifdef PLAIT_X86
  if constexpr (std::is_same_v<In, u8>) {
    far &= uintptr_t(to) % 64 == 0 && sides.pixels % 16 == 0;
    if (use_avx2() && sides.planar && sides.channels == 3) done = (far ? rgb_to_planes<true> : rgb_to_planes<false>)(from, to, sides.pixels, scales.data(), offsets.data());
  }
#endif
  vectorised([=, scales = scales.data(), offsets = offsets.data()] {
    each_value(from, to, sides, done, [&](In value, size_t channel) { return float(value) * scales[channel] + offsets[channel]; });
  });
}

// `Bits` is as large as the type.
template <class In, class Bits>
void to_type(const In* from, Bits* to, Sides sides, const std::vector<Line>& lines, Type type) {
  auto convert = [&](double value, size_t channel) {
    Bits bits;
    return store_number(type, value * lines[channel].scale + lines[channel].offset, reinterpret_cast<u8*>(&bits)), bits;
  };
  if constexpr (std::is_same_v<In, u8>) {
    std::vector<Bits> tables(256 * sides.channels);
    for (size_t i = 0; i < tables.size(); i++) tables[i] = convert(double(i % 256), i / 256);
    each_value(from, to, sides, 0, [found = tables.data()](u8 value, size_t channel) { return found[256 * channel + value]; });
  } else {
    each_value(from, to, sides, 0, convert);
  }
}

}  // namespace

Step normalize(std::vector<double> mean, std::vector<double> deviation, bool planar, Format result) {
  return step_of<Scene>([=](Scene& scene, Draws) {
    Picture* picture = scene.colours();
    if (!picture) return;
    Sides sides{size_t(scene.height() * scene.width()), picture->channels(), planar};
    if (size_t given = std::max(mean.size(), deviation.size()); given > 1 && given != sides.channels) {
      throw misfit("has " + std::to_string(sides.channels) + " channels, but Normalize has values for " + std::to_string(given) + ".");
    }
    picture->settle();
    Workspace& space = picture->space();
    const u8* from = space.values();
    Format format = picture->format();
    Type type = format.type;
    format.type = result.type, format.item_bytes = result.item_bytes, format.dtype = result.dtype;
    if (planar) {
      format.rank = std::max(format.rank, 3u);
      std::rotate(format.shape + format.rank - 3, format.shape + format.rank - 1, format.shape + format.rank);
    }
    std::vector<Line> lines;
    for (size_t channel = 0; channel < sides.channels; channel++) {
      double spread = deviation[channel % deviation.size()];
      lines.push_back({1 / (type == Type::U8 ? 255 * spread : spread), -mean[channel % mean.size()] / spread});
    }
    u8* to = space.next(format);
    bool known = as_arithmetic(type, [&](auto zero) {
      for (size_t frame = 0, count = sides.pixels * sides.channels; frame < picture->frames(); frame++) {
        const auto* in = reinterpret_cast<const decltype(zero)*>(from) + frame * count;
        if (result.type == Type::F32) to_floats(in, reinterpret_cast<float*>(to) + frame * count, sides, lines, space.now.lasting);
        else if (result.type == Type::F64) to_type(in, reinterpret_cast<u64*>(to) + frame * count, sides, lines, result.type);
        else to_type(in, reinterpret_cast<u16*>(to) + frame * count, sides, lines, result.type);
      }
    });
    if (!known) throw misfit("can be normalized only as uint8, float32 or float64.");
    picture->adopt(planar);
  });
}

}  // namespace plait::augment
