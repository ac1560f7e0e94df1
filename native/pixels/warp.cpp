#include "pixels/warp.h"

#include <algorithm>

#include "runtime/vectors.h"

namespace plait {
namespace {

// In Pillow's fixed point, with 16 bits of fraction, so that a centre near an edge falls on the same side of it.
void warp_nearest(const Region& from, const Affine& source, size_t pixel_bytes, const u8* fill, u8* to) {
  // Coordinates as large as the limit lie outside any picture, and a side's worth of them does not overflow.
  auto fixed = [](double value) { return i64(std::floor(std::clamp(value * 65536 + 0.5, -0x1p42, 0x1p42))); };
  u64 height = from.rows(), width = from.columns(), stride = from.stride;
  i64 xx = fixed(source.xx), xy = fixed(source.xy), yx = fixed(source.yx), yy = fixed(source.yy);
  i64 x0 = fixed(source.x0 + source.xx * 0.5 + source.xy * 0.5), y0 = fixed(source.y0 + source.yx * 0.5 + source.yy * 0.5);
  as_pixel_size(pixel_bytes, [=, data = from.data](auto size) {
    u8* out = to;
    for (u64 row = 0; row < height; row++) {
      i64 x = x0 + i64(row) * xy, y = y0 + i64(row) * yy;
      auto inside = [&](u64 column) { return u64((x + i64(column) * xx) >> 16) < width && u64((y + i64(column) * yx) >> 16) < height; };
      // The part of a row that is inside is one stretch.
      u64 begin = 0, end = width;
      while (begin < end && !inside(begin)) begin++;
      while (begin < end && !inside(end - 1)) end--;
      repeat_pixel(fill, size, begin, out);
      x += i64(begin) * xx, y += i64(begin) * yx;
      if (xx == 65536 && !yx && begin < end) std::memcpy(out + begin * size, data + u64(y >> 16) * stride + u64(x >> 16) * size, (end - begin) * size);
      else for (u64 column = begin; column < end; column++, x += xx, y += yx) std::memcpy(out + column * size, data + u64(y >> 16) * stride + u64(x >> 16) * size, size);
      repeat_pixel(fill, size, width - end, out + end * size);
      out += width * size;
    }
  });
}

// Between the middle two of the values. The cubic is Keys' with a slope of -1.
template <class Value, class Real>
PLAIT_INLINE Value between(const Value (&v)[2], Real share) {
  return v[0] + (v[1] - v[0]) * share;
}

template <class Value, class Real>
PLAIT_INLINE Value between(const Value (&v)[4], Real share) {
  Value last = v[3] - v[2], first = v[0] - v[1];
  return v[1] + ((v[2] - v[0]) + ((first + first - last) + (last - first) * share) * share) * share;
}

// `Channels` is 3 for bytes whose channels are computed side by side, and otherwise 0.
template <class T, size_t Taps, size_t Channels>
void warp_smoothly(const Region& from, const Affine& source, size_t channels, const u8* fill, u8* to) {
  using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
  vectorised([=] {
    i64 height = i64(from.rows()), width = i64(from.columns());
    T* out = reinterpret_cast<T*>(to);
    auto finish = [](Real value) { return std::is_integral_v<T> ? T(std::clamp(int(value), 0, 255)) : T(value); };
    for (i64 row = 0; row < height; row++) {
      for (i64 column = 0; column < width; column++, out += channels) {
        auto [x, y] = source(double(column) + 0.5, double(row) + 0.5);
        if (!(x >= 0 && x < from.width && y >= 0 && y < from.height)) {
          std::memcpy(out, fill, (Channels ? Channels : channels) * sizeof(T));
          continue;
        }
        i64 left = i64(x + 0.5) - 1, top = i64(y + 0.5) - 1;
        Real across = Real(x - 0.5 - double(left)), down = Real(y - 0.5 - double(top));
        const T* lines[Taps];
        size_t places[Taps];
        for (size_t tap = 0; tap < Taps; tap++) {
          i64 offset = i64(tap) + 1 - i64(Taps / 2);
          lines[tap] = reinterpret_cast<const T*>(from.data + size_t(std::clamp<i64>(top + offset, 0, height - 1)) * from.stride);
          places[tap] = size_t(std::clamp<i64>(left + offset, 0, width - 1)) * channels;
        }
        auto sample = [&](auto read) {
          decltype(read(lines[0])) samples[Taps], results[Taps];
          for (size_t line = 0; line < Taps; line++) {
            for (size_t tap = 0; tap < Taps; tap++) samples[tap] = read(lines[line] + places[tap]);
            results[line] = between(samples, across);
          }
          return between(results, down);
        };
        if constexpr (Channels == 3) {
          auto pixel = sample([](const T* at) { return Floats4{Real(at[0]), Real(at[1]), Real(at[2]), 0}; });
          for (size_t channel = 0; channel < 3; channel++) out[channel] = finish(pixel[channel]);
        } else {
          for (size_t channel = 0; channel < channels; channel++) out[channel] = finish(sample([&](const T* at) { return Real(at[channel]); }));
        }
      }
    }
  });
}

}  // namespace

Picks nearest_places(double start, double step, size_t outputs, size_t inputs) {
  Picks picks(outputs);
  // Adding up, as Pillow does, decides which way a centre that lies on an edge goes.
  double centre = start + step * 0.5;
  for (i64& place : picks) place = centre >= 0 && centre < double(inputs) ? i64(centre) : -1, centre += step;
  return picks;
}

void warp(const Region& from, const Affine& source, Interpolation interpolation, Type type, size_t channels, size_t pixel_bytes, const u8* fill, u8* to) {
  if (interpolation == Interpolation::Nearest) {
    if (source.xy != 0 || source.yx != 0) return warp_nearest(from, source, pixel_bytes, fill, to);
    size_t height = from.rows(), width = from.columns();
    return pick(from, nearest_places(source.y0, source.yy, height, height), nearest_places(source.x0, source.xx, width, width), pixel_bytes, fill, to);
  }
  bool cubic = interpolation == Interpolation::Bicubic;
  if (type == Type::U8 && channels == 3) return (cubic ? warp_smoothly<u8, 4, 3> : warp_smoothly<u8, 2, 3>)(from, source, channels, fill, to);
  as_arithmetic(type, [&](auto zero) { (cubic ? warp_smoothly<decltype(zero), 4, 0> : warp_smoothly<decltype(zero), 2, 0>)(from, source, channels, fill, to); });
}

}  // namespace plait
