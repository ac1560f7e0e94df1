// The steps for sound, but for the spectrogram itself.
#include <algorithm>
#include <cmath>

#include "runtime/vectors.h"
#include "steps/steps.h"

namespace plait::augment {
namespace {

// Keeps `count` samples from `first` on, with zeros past the end.
void cut(Sound& sound, size_t first, size_t count) {
  View source = sound.space.now;
  Format format = source.format;
  size_t axis = sound.time_axis(), length = size_t(format.shape[axis]), stems = axis ? size_t(format.shape[0]) : 1;
  size_t each = size_t(format.shape[axis + 1]) * format.item_bytes, there = std::min(count, length - first);
  if (count == length && !source.deferred) return;
  Buffer scratch;
  const u8* from = !there ? nullptr : source.deferred ? source.deferred->fetch(first, there, scratch) : source.bytes.data + first * each;
  format.shape[axis] = i64(count);
  u8* to = sound.space.next(format);
  for (size_t stem = 0; stem < stems; stem++, to += count * each) {
    if (there && each) std::memcpy(to, from + stem * (source.deferred ? there : length) * each, there * each);
    std::memset(to + there * each, 0, (count - there) * each);
  }
}

}  // namespace

void Sound::settle() { cut(*this, 0, size_t(space.now.format.shape[time_axis()])); }

Step random_excerpt(size_t samples) {
  auto span = [=](Draws draws, size_t length) { return Span{size_t(draws.below(0, i64(length - std::min(length, samples)) + 1)), samples, 1}; };
  Step step = step_of<Sound>([=](Sound& sound, Draws draws) { cut(sound, span(draws, size_t(sound.space.now.format.shape[sound.time_axis()])).first, samples); });
  return step.span = span, step;
}

Step random_gain(Range decibels) {
  return step_of<Sound>([=](Sound& sound, Draws draws) {
    sound.settle();
    Format format = sound.space.now.format;
    if (format.type != Type::F32 && format.type != Type::F64) throw misfit("can be made louder only as float32 or float64.");
    as_arithmetic(format.type, [&](auto zero) {
      using T = decltype(zero);
      T *values = reinterpret_cast<T*>(sound.space.writable()), gain = T(std::pow(10, draws.between(0, decibels.low, decibels.high) / 20));
      vectorised([=, count = format.items()] {
        for (size_t i = 0; i < count; i++) values[i] = T(values[i] * gain);
      });
    });
  });
}

Step spec_augment(i64 mels, i64 frames, size_t count, double fill) {
  return step_of<Sound>([=](Sound& sound, Draws draws) {
    sound.settle();
    Format format = sound.space.now.format;
    u8 value[8], *to = sound.space.writable();
    if (format.rank < 2 || !store_number(format.type, fill, value)) throw misfit("is not a spectrogram whose dtype can hold fill.");
    size_t item = format.item_bytes, height = size_t(format.shape[format.rank - 2]), width = size_t(format.shape[format.rank - 1]);
    auto band = [&](u64 number, i64 most, size_t side) {
      i64 size = draws.below(number, std::min(most, i64(side)) + 1);
      return Stretch{size_t(draws.below(number + 1, i64(side) - size + 1)), size_t(size)};
    };
    for (size_t i = 0; i < count; i++) {
      Stretch rows = band(4 * i, mels, height), columns = band(4 * i + 2, frames, width);
      for (size_t at = 0; at < format.items(); at += height * width) repeat_pixel(value, item, rows.count * width, to + (at + rows.first * width) * item);
      for (size_t at = 0; at < format.items(); at += width) repeat_pixel(value, item, columns.count, to + (at + columns.first) * item);
    }
  });
}

}  // namespace plait::augment
