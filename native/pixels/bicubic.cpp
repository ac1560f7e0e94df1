// Pillow filters one way, clips that to bytes, and then filters the other. On sharp pictures the order shows, so it is
// that of Pillow 13. Earlier versions always start along the rows.
#include <algorithm>

#include "pixels/resize.h"
#include "runtime/buffer.h"
#include "runtime/vectors.h"

namespace plait {
namespace {

PLAIT_INLINE void to_levels(const float* __restrict from, size_t count, u8* __restrict to) {
  for (size_t i = 0; i < count; i++) to[i] = u8(std::clamp(int(from[i] + 0.5f), 0, 255));
}

constexpr size_t kRows = 4;  // that are filtered at once, which hides the latency of the sums

// A vector takes up to four channels of a pixel. Its spare lanes are overwritten by the next.
PLAIT_INLINE void filter_rows(const float* lines, size_t pitch, const Filter& across, const float* weights, size_t channels, float* sums, size_t sums_pitch) {
  for (size_t x = 0; x < across.outputs(); x++, weights += across.taps) {
    for (size_t channel = 0; channel < channels; channel += 4) {
      const float* in = lines + across.first[x] * channels + channel;
      Floats4 totals[kRows] = {};
      for (size_t tap = 0, taps = across.count[x]; tap < taps; tap++, in += channels) {
        for (size_t row = 0; row < kRows; row++) totals[row] = totals[row] + *reinterpret_cast<const Floats4*>(in + row * pitch) * weights[tap];
      }
      for (size_t row = 0; row < kRows; row++) *reinterpret_cast<Floats4*>(sums + row * sums_pitch + x * channels + channel) = totals[row];
    }
  }
}

void narrow(const u8* from, size_t stride, size_t rows, size_t length, const Filter& across, size_t channels, u8* to) {
  size_t width = across.outputs() * channels;
  std::vector<float> weights(across.weights.begin(), across.weights.end()), lines(kRows * (length + 4)), sums(kRows * (width + 4));
  vectorised([=, &across, weights = weights.data(), lines = lines.data(), sums = sums.data()] {
    for (size_t top = 0; top < rows; top += kRows) {
      size_t count = std::min(kRows, rows - top);
      for (size_t row = 0; row < count; row++) std::copy_n(from + (top + row) * stride, length, lines + row * (length + 4));
      filter_rows(lines, length + 4, across, weights, channels, sums, width + 4);
      for (size_t row = 0; row < count; row++) to_levels(sums + row * (width + 4), width, to + (top + row) * width);
    }
  });
}

void shorten(const u8* from, size_t stride, size_t length, const Filter& down, u8* to) {
  std::vector<float> sums(length);
  vectorised([=, &down, sums = sums.data()] {
    for (size_t y = 0; y < down.outputs(); y++) {
      std::fill_n(sums, length, 0.0f);
      for (size_t tap = 0; tap < down.count[y]; tap++) {
        const u8* __restrict row = from + (down.first[y] + tap) * stride;
        float weight = float(down.weights[y * down.taps + tap]);
        for (size_t i = 0; i < length; i++) sums[i] += weight * float(row[i]);
      }
      to_levels(sums, length, to + y * length);
    }
  });
}

}  // namespace

void resample_overshooting(const Region& from, const Filter& down, const Filter& across, size_t channels, u8* to) {
  size_t length = from.columns() * channels, width = across.outputs() * channels;
  if (down.loss > std::max(2 * across.loss, 0.0)) {
    Buffer shorter(down.outputs() * length);
    shorten(from.data, from.stride, length, down, shorter.data());
    narrow(shorter.data(), length, down.outputs(), length, across, channels, to);
  } else {
    Buffer narrower(from.rows() * width);
    narrow(from.data, from.stride, from.rows(), length, across, channels, narrower.data());
    shorten(narrower.data(), width, width, down, to);
  }
}

}  // namespace plait
