// Reads one record at a time into the columns of a plan.
#pragma once

#include "formats/plan.h"

namespace plait {

// A column whose size is not known ahead. Strings point into the records or the plan.
struct Collected {
  Growing<u8> numbers;
  Growing<Bytes> strings;
  Growing<i64> row_lengths;   // values in each record; for Steps, steps in each record
  Growing<i64> step_lengths;  // Steps only
};

// The column and row of each record in which a Labels column had no class.
using Unlabelled = std::vector<std::pair<size_t, size_t>>;

class RecordParser {
 public:
  explicit RecordParser(const Plan& plan);

  // Finds the plan's keys in a record, which must outlive the calls below.
  void open(Bytes record, size_t row = 0);
  // The bytes of a dense column: where they lie in the record or the plan, or else written to `spare`.
  const u8* dense(size_t column, u8* spare);
  // Writes every dense column whose base is not null to its row.
  void write_dense(u8* const* bases);
  // The value of a column of one string.
  Bytes string(size_t column);
  void collect(size_t column, Collected& out);
  // A column's Feature message, which is empty if it is missing, and null if it comes in several pieces.
  Bytes message(size_t column) const;
  // Checks a column, and returns how many steps of `count` values it has. It lists each string, or each step's raw
  // bytes, packed numbers, or Feature message if steps differ in length. Unusually encoded numbers are not in the record.
  i64 cut(size_t column, size_t count, std::vector<Bytes>& pieces);

  Unlabelled unlabelled;

 private:
  struct Found {
    Entry entry;
    u64 stamp = 0;  // the record that it is from

    PLAIT_INLINE void keep(const Entry& read, u64 record) { entry.value = read.value, entry.pieces = read.pieces, entry.short_kind = read.short_kind, stamp = record; }
  };

  void refuse_unknown(const Entry& entry, bool list);
  PLAIT_INLINE Values values(size_t column);
  Values bare_values(size_t column);
  PLAIT_INLINE const u8* dense_values(size_t column, u8* spare);
  PLAIT_INLINE size_t ints(const Values& values, i64* out, size_t room) const;
  PLAIT_INLINE size_t append(const Values& values, Collected& out);
  void collect_values(size_t column, Collected& out);
  void collect_steps(size_t column, Collected& out);
  void multi_hot(size_t column, const Values& values, float* row);

  const Plan& plan_;
  KeyFinder keys_, list_keys_;
  std::vector<Found> found_, found_lists_;
  FeatureReader reader_;
  std::vector<i64> labels_;
  Bytes record_;
  u64 stamp_ = 1;
  size_t row_ = 0;
  Collected single_;
};

}  // namespace plait
