// Parses records on the pool, straight into batch buffers.
#pragma once

#include <optional>

#include "formats/parser.h"
#include "runtime/pool.h"
#include "storage/records.h"

namespace plait {

// A second record for each row, some of whose dense float32 columns are blended into the first's.
struct Partner {
  const Plan* plan;
  const Records* records;
  const double* weights;                         // of the first record
  std::vector<std::pair<size_t, size_t>> pairs;  // the first plan's column, and this plan's
};

// A collected column, whole. Splits start at 0 and have one entry more than there are rows or steps.
struct Joined {
  Buffer numbers, row_splits, step_splits;
  size_t number_bytes = 0, steps = 0;
  std::vector<Bytes> strings;
};

// Records in which a Labels column had no class.
struct Unlabelled {
  bool partner;
  size_t column, row;
};

// The plan, the records and the buffers must outlive the job.
class ParseJob : public Job {
 public:
  // `bases` has each dense column's buffer, and null for the others.
  ParseJob(const Plan& plan, const Records& records, std::vector<u8*> bases, std::optional<Partner> partner = {});

  // Filled in once the job is done.
  std::vector<Joined> joined;
  std::vector<Unlabelled> unlabelled;

 private:
  struct Part {
    std::vector<Collected> columns;
    std::vector<Buffer> payloads;
    std::vector<Unlabelled> unlabelled;
  };

  void run(size_t task, size_t begin, size_t end) override;
  void complete() override;

  const Plan& plan_;
  const Records& records_;
  std::vector<u8*> bases_, unblended_;
  std::optional<Partner> partner_;
  std::vector<size_t> collected_;
  std::vector<Part> parts_;
};

// Checks records and finds their payloads.
class PayloadJob : public Job {
 public:
  explicit PayloadJob(const Records& records)
      : Job(records.size(), records.bytes()), payloads(records.size()), records_(records), kept_(tasks()) {}

  std::vector<Bytes> payloads;

 private:
  void run(size_t task, size_t begin, size_t end) override {
    PayloadReader reader(records_, begin, end, &kept_[task]);
    for (size_t row = begin; row < end; row++) payloads[row] = reader.next();
  }

  const Records& records_;
  std::vector<std::vector<Buffer>> kept_;
};

}  // namespace plait
