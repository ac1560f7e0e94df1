// The kernels that parse Examples.
#pragma once

#include "formats/parser.h"
#include "runtime/program.h"

namespace plait {

// A collected column, whole. Splits start at 0 and have one entry more than there are rows or steps.
struct Joined {
  Buffer numbers, row_splits, step_splits;
  size_t number_bytes = 0, steps = 0;
  Growing<Bytes> strings;
};

// Input: a record. It writes the columns that are wanted whole; `Feature` takes one as a value. The plan must outlive it.
class Parse : public Kernel {
 public:
  explicit Parse(const Plan& plan) : joined(plan.columns.size()), plan_(plan), bases_(plan.columns.size()) {}

  // `base` is a dense column's buffer. Any other column is collected.
  void want(size_t column, u8* base);

  // Once the first pass is done.
  std::vector<Joined> joined;
  Unlabelled unlabelled;

 private:
  friend class Feature;

  struct alignas(64) Part {
    std::unique_ptr<RecordParser> parser;
    Unlabelled unlabelled;
    std::vector<Collected> columns;
    std::vector<Buffer> records;  // and whatever else its strings lie in
    std::vector<u8*> targets;     // for each column's numbers, once they are to be joined
    size_t begin = 0, end = 0;
  };

  void run(Row& row) override;
  u64 cost(size_t rows, u64&) const override { return rows * (32 + 16 * plan_.columns.size()); }
  void prepare(size_t tasks) override { parts_ = std::vector<Part>(tasks); }
  void begin(size_t task, size_t begin, size_t end) override;
  void end(size_t task) override;
  void complete() override;
  void lay_out(size_t collected);

  const Plan& plan_;
  std::vector<u8*> bases_;
  std::vector<size_t> collected_;
  bool keeps_records_ = false;
  std::vector<Part> parts_;
};

// Inputs: a record and its `Parse`. It gives a dense column, or one of a single string, where it lies in the record.
class Feature : public Kernel {
 public:
  Feature(Parse& parse, size_t column, Format format) : parse_(parse), column_(column), format_(format) {}

 private:
  void run(Row& row) override;

  Parse& parse_;
  size_t column_;
  Format format_;
};

}  // namespace plait
