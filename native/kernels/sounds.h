// The kernel that decodes sound, as float32 (samples, channels).
#pragma once

#include "runtime/program.h"

namespace plait {

// Input: bytes. It declines all but whole WAV files of linear samples that need no resampling: `rate` is the one that
// is wanted, or 0 for any up to `most_rate`.
struct DecodeWav : Kernel {
  DecodeWav(u32 rate, u32 most_rate, bool mono) : rate(rate), most_rate(most_rate), mono(mono) {}

  void run(Row& row) override;
  u64 cost(size_t rows, u64& read) const override { return 2 * read + 16 * rows; }
  int demand(size_t, int own) const override { return own < kWhole ? kPart : kWhole; }

  u32 rate, most_rate;
  bool mono;
};

}  // namespace plait
