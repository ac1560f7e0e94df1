// What a set of records holds, for inferring a spec and for describing files.
#pragma once

#include <map>

#include "formats/example.h"
#include "runtime/pool.h"
#include "storage/spans.h"

namespace plait {

struct Bounds {
  u64 least = UINT64_MAX, most = 0;

  void add(u64 value) { merge({value, value}); }
  void merge(Bounds other) {
    least = other.least < least ? other.least : least;
    most = other.most > most ? other.most : most;
  }
};

struct KeyStats {
  u64 records = 0;    // that have the key
  u64 kinds[4] = {};  // Features (for a list, steps) of each Kind
  Bounds lengths;     // values in a Feature that has a kind
  Bounds steps;       // lists only
};

struct Survey {
  std::map<std::string, KeyStats> features, lists;
  u64 records = 0;
  u64 foreign = 0;  // records that are not purely an Example or a SequenceExample
  size_t first_foreign = SIZE_MAX;

  void merge(const Survey& other);
};

// The records must outlive the job.
class SurveyJob : public Job {
 public:
  explicit SurveyJob(const Spans& records) : Job(records.size(), records.bytes() / 8), records_(records), parts_(tasks()) {}

  Survey survey;  // once the job is done

 private:
  void run(size_t task, size_t begin, size_t end) override;
  void complete() override;

  Reading records_;
  std::vector<Survey> parts_;
};

}  // namespace plait
