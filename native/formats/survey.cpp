#include "formats/survey.h"

#include "formats/keys.h"

namespace plait {
namespace {

constexpr size_t kMaxKeys = 1 << 17;

[[noreturn]] void too_many_keys() {
  throw std::length_error("The records have more than the limit of 131,072 different keys, so no spec is inferred. Name the features to parse.");
}

bool only_fields(Bytes message, u32 last_field) {
  for (wire::Reader reader(message); reader.more();) {
    u32 tag = reader.tag();
    if ((tag & 7) != wire::kDelimited || tag >> 3 > last_field) return false;
    reader.delimited();
  }
  return true;
}

// Tallies one of a record's two maps.
class Tally {
 public:
  explicit Tally(u32 field) : field_(field) {}

  // Returns how many keys the record has.
  size_t add(Bytes record) {
    present_.clear();
    stamp_++;
    each_entry(record, field_, [&](const Entry& entry) {
      u32 number = keys_.add(entry.key.text());
      if (number >= kMaxKeys) too_many_keys();
      if (number == seen_.size()) seen_.emplace_back();
      Seen& seen = seen_[number];
      if (seen.stamp != stamp_) present_.push_back(number);
      seen.stamp = stamp_;
      seen.entry = entry;
    });
    for (u32 number : present_) {
      Seen& seen = seen_[number];
      seen.stats.records++;
      if (field_ == kContextField) {
        count(seen.entry, seen.stats);
        continue;
      }
      u64 steps = 0;
      seen.entry.each_piece([&](Bytes list) { wire::each(list, 1, [&](Bytes step) { count({{}, step}, seen.stats), steps++; }); });
      seen.stats.steps.add(steps);
    }
    return present_.size();
  }

  void report(std::map<std::string, KeyStats>& out) const {
    for (u32 number = 0; number < seen_.size(); number++) out[keys_.key(number)] = seen_[number].stats;
  }

 private:
  struct Seen {
    KeyStats stats;
    Entry entry;
    u64 stamp = 0;
  };

  void count(const Entry& entry, KeyStats& stats) {
    Values values = reader_.read(entry);
    stats.kinds[size_t(values.kind)]++;
    if (values.kind != Kind::None) stats.lengths.add(values.count());
  }

  u32 field_;
  u64 stamp_ = 0;
  KeyTable keys_;
  std::vector<Seen> seen_;
  std::vector<u32> present_;
  FeatureReader reader_;
};

// Other messages often parse as an Example without error, as one whose fields are nearly all unknown.
bool looks_foreign(Bytes record, size_t keys) {
  if (keys) return false;
  bool plain = only_fields(record, kListsField);
  for (u32 field : {kContextField, kListsField}) wire::each(record, field, [&](Bytes map) { plain &= !map.size; });
  return !plain;
}

void merge_keys(std::map<std::string, KeyStats>& into, const std::map<std::string, KeyStats>& from) {
  for (auto& [key, stats] : from) {
    KeyStats& total = into[key];
    total.records += stats.records;
    for (int kind = 0; kind < 4; kind++) total.kinds[kind] += stats.kinds[kind];
    total.lengths.merge(stats.lengths);
    total.steps.merge(stats.steps);
  }
  if (into.size() > kMaxKeys) too_many_keys();
}

}  // namespace

void Survey::merge(const Survey& other) {
  merge_keys(features, other.features);
  merge_keys(lists, other.lists);
  if (!foreign && other.foreign) first_foreign = records + other.first_foreign;
  records += other.records;
  foreign += other.foreign;
}

void SurveyJob::run(size_t task, size_t begin, size_t end) {
  Survey& part = parts_[task];
  Tally features(kContextField), lists(kListsField);
  SpanReader reader(records_, begin, end);
  Buffer scratch;
  for (; begin + part.records < end; part.records++) {
    Bytes record = reader.next(scratch);
    bool foreign = true;
    try {
      foreign = looks_foreign(record, features.add(record) + lists.add(record));
    } catch (const DataError&) {
      // Not an Example, which is what `foreign` counts.
    }
    if (foreign && !part.foreign++) part.first_foreign = part.records;
  }
  features.report(part.features);
  lists.report(part.lists);
}

void SurveyJob::complete() {
  records_.verify();
  for (const Survey& part : parts_) survey.merge(part);
}

}  // namespace plait
