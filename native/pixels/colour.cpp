#include "pixels/colour.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "pixels/pick.h"
#include "runtime/vectors.h"

namespace plait {
namespace {

template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
template <class T>
constexpr bool kBytes = std::is_same_v<T, u8>;
template <class Pointer>
using Item = std::remove_pointer_t<Pointer>;

// Calls `action(from, to)` with pointers of the frame's type.
template <class Action>
void typed(const Frame& frame, Action action) {
  as_arithmetic(frame.type, [&](auto zero) {
    using T = decltype(zero);
    vectorised([=, from = reinterpret_cast<const T*>(frame.from), to = reinterpret_cast<T*>(frame.to)] { action(from, to); });
  });
}

template <class T, class Change>
PLAIT_INLINE void each_value(const T* __restrict from, T* __restrict to, size_t count, Change change) {
  for (size_t i = 0; i < count; i++) to[i] = change(from[i]);
}

void copy(const Frame& frame) {
  typed(frame, [count = frame.values()](auto from, auto to) { std::copy_n(from, count, to); });
}

// Goes from the plain version through the value, by the factor. Bytes round down.
template <class T>
PLAIT_INLINE T enhanced(Real<T> plain, T value, Real<T> factor) {
  Real<T> result = plain + factor * (Real<T>(value) - plain);
  if constexpr (kBytes<T>) return u8(std::clamp(int(result), 0, 255));
  else return std::clamp<T>(result, 0, 1);
}

// A larger factor would change no byte further, and overflow an int.
template <class T>
Real<T> as_factor(double factor) { return Real<T>(std::min(factor, 1e6)); }

template <class T>
PLAIT_INLINE T grey_of(const T* rgb) {
  if constexpr (kBytes<T>) return u8((rgb[0] * 19595u + rgb[1] * 38470u + rgb[2] * 7471u + 0x8000) >> 16);
  else return T(0.2989) * rgb[0] + T(0.587) * rgb[1] + T(0.114) * rgb[2];
}

constexpr size_t kBlock = 512;  // pixels

// Calls `action(first, count, greys)` for each block of the values, with its pixel's grey in the place of each.
template <class T, class Action>
PLAIT_INLINE void with_greys(const T* from, size_t pixels, Action action) {
  for (size_t first = 0; first < pixels; first += kBlock) {
    size_t count = std::min(kBlock, pixels - first);
    T greys[kBlock], spread[3 * kBlock];
    for (size_t i = 0; i < count; i++) greys[i] = grey_of(from + 3 * (first + i));
    for (size_t i = 0; i < count; i++) spread[3 * i] = spread[3 * i + 1] = spread[3 * i + 2] = greys[i];
    action(3 * first, 3 * count, spread);
  }
}

template <class T>
PLAIT_INLINE void enhance_from(const T* __restrict plain, const T* __restrict from, T* __restrict to, size_t count, Real<T> factor) {
  for (size_t i = 0; i < count; i++) to[i] = enhanced<T>(plain[i], from[i], factor);
}

// Pillow holds hue, saturation and brightness as bytes, and a step of hue is up to six levels, so its roundings count.
void turn_bytes(const u8* from, u8* to, size_t pixels, int steps) {
  vectorised([=] {
    for (size_t first = 0; first < pixels; first += kBlock) {
      size_t count = std::min(kBlock, pixels - first);
      int planes[3][kBlock];
      const u8* in = from + 3 * first;
      for (size_t i = 0; i < count; i++) planes[0][i] = in[3 * i], planes[1][i] = in[3 * i + 1], planes[2][i] = in[3 * i + 2];
      for (size_t i = 0; i < count; i++) {
        int red = planes[0][i], green = planes[1][i], blue = planes[2][i];
        int high = std::max(red, std::max(green, blue)), spread = high - std::min(red, std::min(green, blue));
        int ahead = red == high ? blue : green == high ? red : green, behind = red == high ? green : green == high ? blue : red;
        int sixths = red == high ? 0 : green == high ? 2 : 4;
        float range = float(std::max(spread, 1));
        float sector = float(double(sixths) + double(float(high - ahead) / range) - double(float(high - behind) / range));
        double share = double(sector) / 6 + 1;
        int hue = (int(double(float(share - double(int(share)))) * 255) + steps) & 255;
        int saturation = int(double(float(spread) / float(std::max(high, 1))) * 255);
        int whole = hue * 6 * 0x8081 >> 23, part = hue * 6 - 255 * whole;
        auto level = [&](int fall) { return int(float(high * (65025 - saturation * fall)) * (1.0f / 65025) + 0.5f); };
        int low = level(255), falling = level(part), rising = level(255 - part);
        auto at = [&](int sixth) {
          sixth -= sixth >= 6 ? 6 : 0;
          return sixth == 1 ? falling : sixth == 4 ? rising : ((sixth == 2) | (sixth == 3)) ? low : high;
        };
        planes[0][i] = at(whole), planes[1][i] = at(whole + 4), planes[2][i] = at(whole + 2);
      }
      u8* out = to + 3 * first;
      for (size_t i = 0; i < count; i++) out[3 * i] = u8(planes[0][i]), out[3 * i + 1] = u8(planes[1][i]), out[3 * i + 2] = u8(planes[2][i]);
    }
  });
}

template <class T>
PLAIT_INLINE void turn_floats(const T* __restrict from, T* __restrict to, size_t pixels, T turn) {
  for (size_t i = 0; i < 3 * pixels; i += 3) {
    T red = from[i], green = from[i + 1], blue = from[i + 2];
    T high = std::max(red, std::max(green, blue)), spread = high - std::min(red, std::min(green, blue)), range = spread > 0 ? spread : 1;
    T sixths = (red == high ? (green - blue) / range : green == high ? 2 + (blue - red) / range : 4 + (red - green) / range) + 6 * turn;
    for (size_t channel = 0; channel < 3; channel++) {
      T place = sixths + T(5 - 2 * int(channel));
      place += place < 0 ? T(6) : place >= 12 ? T(-12) : place >= 6 ? T(-6) : T(0);
      to[i + channel] = high - spread * std::clamp<T>(std::min(place, 4 - place), 0, 1);
    }
  }
}

using Table = std::array<u8, 256>;
using Histogram = std::array<u32, 256>;

// Floats are rounded to bytes for it.
template <class T>
PLAIT_INLINE u8 level_of(T value) {
  if constexpr (kBytes<T>) return value;
  else return value > 0 ? u8(std::min<T>(value, 1) * T(255.999)) : 0;
}

Table equalizing(const Histogram& counts, size_t pixels) {
  size_t highest = 255;
  while (highest && !counts[highest]) highest--;
  size_t step = (pixels - counts[highest]) / 255, below = step / 2;
  Table table;
  for (size_t level = 0; level < 256; below += counts[level++]) table[level] = u8(step ? std::min<size_t>(below / step, 255) : level);
  return table;
}

template <size_t Channels, class T>
void equalize_channels(const T* __restrict from, T* __restrict to, size_t pixels) {
  // Neighbours are often alike, and would wait for each other at one counter.
  Histogram counts[2 * Channels] = {};
  size_t count = pixels * Channels, at = 0;
  for (; at + 2 * Channels <= count; at += 2 * Channels) {
    for (size_t i = 0; i < 2 * Channels; i++) counts[i][level_of(from[at + i])]++;
  }
  for (size_t i = 0; at + i < count; i++) counts[i][level_of(from[at + i])]++;
  Table tables[Channels];
  for (size_t i = 0; i < Channels; i++) {
    for (size_t level = 0; level < 256; level++) counts[i][level] += counts[Channels + i][level];
    tables[i] = equalizing(counts[i], pixels);
  }
  for (at = 0; at < count; at += Channels) {
    for (size_t i = 0; i < Channels; i++) {
      u8 level = tables[i][level_of(from[at + i])];
      to[at + i] = kBytes<T> ? T(level) : T(Real<T>(level) / 255);
    }
  }
}

// So many values are whole vectors and whole pixels, so each place in a run has one channel.
constexpr size_t kRun = 96;

template <class T>
PLAIT_INLINE void stretch_channels(const T* __restrict from, T* __restrict to, size_t count, size_t channels) {
  T lows[kRun], highs[kRun];
  for (size_t i = 0; i < kRun; i++) lows[i] = highs[i] = from[i % channels];
  for (size_t first = 0; first < count; first += kRun) {
    for (size_t i = 0, run = std::min(kRun, count - first); i < run; i++) {
      T value = from[first + i], low = lows[i], high = highs[i];
      lows[i] = value < low ? value : low, highs[i] = value > high ? value : high;
    }
  }
  for (size_t i = kRun; i-- > channels;) lows[i - channels] = std::min(lows[i - channels], lows[i]), highs[i - channels] = std::max(highs[i - channels], highs[i]);
  Real<T> starts[kRun], scales[kRun];
  for (size_t i = 0; i < kRun; i++) {
    Real<T> low = lows[i % channels], spread = highs[i % channels] - low;
    starts[i] = spread > 0 ? low : 0, scales[i] = spread > 0 ? Real<T>(kBytes<T> ? 255 : 1) / spread : 1;
  }
  for (size_t first = 0; first < count; first += kRun) {
    for (size_t i = 0, run = std::min(kRun, count - first); i < run; i++) {
      Real<T> value = (Real<T>(from[first + i]) - starts[i]) * scales[i];
      // Bytes round down, but not for the product's own rounding.
      to[first + i] = kBytes<T> ? T(int(value + Real<T>(0.001))) : T(value);
    }
  }
}

}  // namespace

void scale_brightness(const Frame& frame, double factor) {
  typed(frame, [=](auto from, auto to) {
    using T = Item<decltype(to)>;
    each_value(from, to, frame.values(), [by = as_factor<T>(factor)](T value) { return enhanced<T>(0, value, by); });
  });
}

void scale_contrast(const Frame& frame, double factor) {
  typed(frame, [=](auto from, auto to) {
    using T = Item<decltype(to)>;
    double total = 0;
    for (size_t first = 0; first < frame.pixels(); first += kBlock) {
      std::conditional_t<kBytes<T>, u32, double> sum = 0;
      size_t end = std::min(first + kBlock, frame.pixels());
      if (frame.channels == 3) for (size_t i = first; i < end; i++) sum += grey_of(from + 3 * i);
      else for (size_t i = first; i < end; i++) sum += from[i];
      total += sum;
    }
    double exact = total / double(frame.pixels());
    auto mean = Real<T>(kBytes<T> ? std::floor(exact + 0.5) : exact);
    each_value(from, to, frame.values(), [=, by = as_factor<T>(factor)](T value) { return enhanced<T>(mean, value, by); });
  });
}

void scale_saturation(const Frame& frame, double factor) {
  if (frame.channels == 1) return copy(frame);
  typed(frame, [=](auto from, auto to) {
    using T = Item<decltype(to)>;
    with_greys(from, frame.pixels(), [&](size_t first, size_t count, const T* greys) { enhance_from(greys, from + first, to + first, count, as_factor<T>(factor)); });
  });
}

void make_grey(const Frame& frame) {
  if (frame.channels == 1) return copy(frame);
  typed(frame, [=](auto from, auto to) {
    with_greys(from, frame.pixels(), [&](size_t first, size_t count, const auto* greys) { std::copy_n(greys, count, to + first); });
  });
}

void scale_sharpness(const Frame& frame, double factor) {
  copy(frame);
  if (frame.height < 3 || frame.width < 3) return;
  typed(frame, [=](auto from, auto to) {
    using T = Item<decltype(to)>;
    using Sum = std::conditional_t<kBytes<T>, u16, T>;
    size_t side = frame.channels, length = frame.width * side, inner = length - 2 * side;
    std::vector<Sum> columns(length);
    std::vector<T> smooth(inner);
    Sum* __restrict sums = columns.data();
    T* __restrict plain = smooth.data();
    for (size_t y = 1; y + 1 < frame.height; y++) {
      const T *row = from + y * length, *above = row - length, *below = row + length;
      for (size_t i = 0; i < length; i++) sums[i] = Sum(above[i] + row[i] + below[i]);
      // The middle pixel counts five times, and each of its neighbours once.
      for (size_t i = 0; i < inner; i++) plain[i] = T(Sum(sums[i] + sums[i + side] + sums[i + 2 * side] + 4 * row[i + side] + (kBytes<T> ? 6 : 0)) / Sum(13));
      enhance_from(plain, row + side, to + y * length + side, inner, as_factor<T>(factor));
    }
  });
}

void turn_hue(const Frame& frame, double turn) {
  if (frame.channels == 1) return copy(frame);
  if (frame.type == Type::U8) return turn_bytes(frame.from, frame.to, frame.pixels(), int(turn * 255));
  typed(frame, [=](auto from, auto to) {
    using T = Item<decltype(to)>;
    if constexpr (!kBytes<T>) turn_floats(from, to, frame.pixels(), T(turn));
  });
}

void solarize(const Frame& frame, double threshold) {
  if (frame.type == Type::U8 && threshold > 255) return copy(frame);
  typed(frame, [=](auto from, auto to) {
    using T = Item<decltype(to)>;
    T least = T(kBytes<T> ? std::ceil(std::max(threshold, 0.0)) : threshold), white = T(kBytes<T> ? 255 : 1);
    each_value(from, to, frame.values(), [=](T value) { return value >= least ? T(white - value) : value; });
  });
}

void posterize(const Frame& frame, int bits) {
  typed(frame, [=](auto from, auto to) {
    using T = Item<decltype(to)>;
    each_value(from, to, frame.values(), [kept = u8(0xff00 >> bits), levels = Real<T>(1 << bits)](T value) {
      if constexpr (kBytes<T>) return T(value & kept);
      else return std::clamp<T>(std::floor(value * levels), 0, levels - 1) / levels;
    });
  });
}

void autocontrast(const Frame& frame) {
  typed(frame, [=](auto from, auto to) { stretch_channels(from, to, frame.values(), frame.channels); });
}

void equalize(const Frame& frame) {
  as_arithmetic(frame.type, [&](auto zero) {
    using T = decltype(zero);
    (frame.channels == 3 ? equalize_channels<3, T> : equalize_channels<1, T>)(reinterpret_cast<const T*>(frame.from), reinterpret_cast<T*>(frame.to), frame.pixels());
  });
}

void convolve(const Frame& frame, const std::vector<double>& down, const std::vector<double>& across) {
  typed(frame, [=, &down, &across](auto from, auto to) {
    using T = Item<decltype(to)>;
    size_t channels = frame.channels, length = frame.width * channels, reach = across.size() / 2;
    std::vector<Real<T>> padded(length + 2 * reach * channels), totals(length);
    Real<T>*line = padded.data() + reach * channels, *sums = totals.data();
    auto add = [length](const auto* __restrict values, double weight, Real<T>* __restrict into) {
      for (size_t i = 0; i < length; i++) into[i] += Real<T>(weight) * Real<T>(values[i]);
    };
    for (size_t y = 0; y < frame.height; y++) {
      std::fill_n(line, length, 0), std::fill_n(sums, length, 0);
      for (size_t tap = 0; tap < down.size(); tap++) {
        add(from + size_t(padded_place(i64(y + tap) - i64(down.size() / 2), i64(frame.height), Padding::Reflect)) * length, down[tap], line);
      }
      for (i64 beyond = 1, width = i64(frame.width); beyond <= i64(reach); beyond++) {
        for (i64 x : {-beyond, width - 1 + beyond}) std::copy_n(line + padded_place(x, width, Padding::Reflect) * i64(channels), channels, line + x * i64(channels));
      }
      for (size_t tap = 0; tap < across.size(); tap++) add(padded.data() + tap * channels, across[tap], sums);
      T* __restrict out = to + y * length;
      for (size_t i = 0; i < length; i++) out[i] = kBytes<T> ? T(int(sums[i] + Real<T>(0.5))) : T(sums[i]);
    }
  });
}

}  // namespace plait
