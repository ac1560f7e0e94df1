// Token ids, from the integers that a file stores to those of a batch.
#pragma once

#include "runtime/program.h"

namespace plait {

// Input: bytes. It gives no value, but writes the rows end to end, as int32 or if `wide` as int64.
struct Widen : Kernel {
  // A row's width is its stored integers' size in bytes, and negative if they are signed. With no splits, each has `length`.
  Widen(const std::int8_t* widths, const i64* splits, size_t length, u8* out, bool wide) : widths(widths), splits(splits), length(length), out(out), wide(wide) {}

  void run(Row& row) override;
  void end(size_t task) override;
  u64 cost(size_t rows, u64& read) const override { return 2 * read + 16 * rows; }

  const std::int8_t* widths;
  const i64* splits;
  size_t length;
  u8* out;
  bool wide;
};

}  // namespace plait
