#include "kernels/sounds.h"

#include <algorithm>

#include "formats/wav.h"

namespace plait {
namespace {

// Bytes of a string, of which only the start may be at hand.
const u8* part_of(const View& string, size_t first, size_t count, Buffer& scratch) {
  return first + count <= string.bytes.size ? string.bytes.data + first : string.deferred->fetch(first, count, scratch);
}

struct Samples : Deferred {
  Samples(const View& file, const WavLayout& layout, bool mono) : file(file), layout(layout), mono(mono) { length = layout.length / layout.sample_bytes(); }

  size_t channels() const { return mono ? 1 : layout.channels; }

  void convert(size_t first, size_t count, u8* to) const {
    Buffer stored;
    size_t each = layout.sample_bytes();
    if (count) wav_samples(layout, part_of(file, layout.start + first * each, count * each, stored), count, mono, reinterpret_cast<float*>(to));
  }

  const u8* fetch(size_t first, size_t count, Buffer& scratch) const override {
    return convert(first, count, scratch.reserve(count * channels() * sizeof(float))), scratch.data();
  }

  View file;
  WavLayout layout;
  bool mono;
};

}  // namespace

void DecodeWav::run(Row& row) {
  Value& file = row.in(0);
  size_t size = file.deferred ? file.deferred->length : file.bytes.size;
  Buffer scratch;
  auto peek = [&](u64 offset, size_t count) {
    count = std::min<u64>(count, size - std::min<u64>(offset, size));
    return count ? Bytes{part_of(file, offset, count, scratch), count} : Bytes{};
  };
  std::optional<WavLayout> layout = find_wav(peek, size);
  if (!layout || !layout->linear() || layout->cut || !layout->rate || layout->rate > most_rate || (rate && layout->rate != rate)) {
    // Whoever decodes it instead needs it whole.
    if (file.deferred) static_cast<View&>(file) = {{file.deferred->fetch(0, size, file.own), size}};
    return row.decline();
  }
  Samples samples(file, *layout, mono);
  Format format{Type::F32, 4, 2, {i64(samples.length), i64(samples.channels()), 1, 1}};
  if (row.step.demand < kWhole) row.give({{}, format}), row.out.defer(std::make_unique<Samples>(samples));
  else samples.convert(0, samples.length, row.make(format));
  row.out.sample_rate = layout->rate;
}

}  // namespace plait
