// WAV files of uncompressed samples. Odd metadata is passed over, and the format's redundant fields are not trusted.
#pragma once

#include <functional>
#include <optional>

#include "runtime/base.h"

namespace plait {

// The bytes at an offset, or fewer at the end of the file. They last until the next call.
using Peek = std::function<Bytes(u64 offset, size_t count)>;

struct WavLayout {
  // As the format numbers them.
  enum Kind : u32 { kPcm = 1, kFloat = 3, kALaw = 6, kMuLaw = 7 };

  u32 kind, channels, rate;
  u32 block;  // as the file states it
  u32 width;  // of a value, in bytes; 0 if the samples are compressed, and the rest then means nothing
  bool big_endian;
  u64 start, length;  // of the samples, in bytes
  bool cut;           // the file ends before they do

  bool linear() const { return width && (kind == kPcm || kind == kFloat); }
  size_t sample_bytes() const { return size_t(width) * channels; }
};

// Empty unless it is a WAV file with a format and samples.
std::optional<WavLayout> find_wav(const Peek& peek, u64 size);

// Linear samples as floats, integers being scaled to [-1, 1). With `mono`, each is the mean of its channels.
void wav_samples(const WavLayout& layout, const u8* from, size_t count, bool mono, float* to);

}  // namespace plait
