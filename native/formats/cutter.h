// Finds where each step of an episode lies in its record, so that it can be read and checked alone.
#pragma once

#include "formats/parser.h"

namespace plait {

// A *piece* is one string, the packed numbers or raw bytes of one step, or one Feature message.
class Cutter {
 public:
  // A column is passed over, or is one piece, or else has so many values (for raw forms, bytes) in each step.
  static constexpr i64 kPassed = -1, kWhole = 0;

  // The plan must outlive it. No two columns that are not passed over may have one key.
  Cutter(const Plan& plan, std::vector<i64> counts);

  // Adds a record that is at this offset of its file. Throws DataError if a column that is cut does not fit it.
  void add(Bytes record, u64 offset, u32 number);

  // Of each piece, in the order of the file. A seal is as `SpanTable` takes it.
  std::vector<u64> starts, ends, seals;
  // For each record and column.
  std::vector<i64> first_pieces, steps;
  // For each column, whether some record encodes it so that a piece is not in one place. It has no pieces there.
  std::vector<u8> scattered;

 private:
  RecordParser parser_;
  std::vector<i64> counts_;
  std::vector<std::vector<Bytes>> pieces_;
};

}  // namespace plait
