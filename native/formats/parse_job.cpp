#include "formats/parse_job.h"

#include <algorithm>

#include "kernels/blend.h"

namespace plait {
namespace {

constexpr size_t kSampledRows = 8;

u64 cost_of(const Plan& plan, const Records& records) { return records.bytes() + records.size() * (64 + 16 * plan.columns.size()); }

// Runs one step on a reader's current record, adding the record's place to an error.
template <class Action>
PLAIT_INLINE auto on_record(const PayloadReader& reader, Action&& action) {
  try {
    return action();
  } catch (DataError& error) {
    reader.fail(std::move(error));
  }
}

// The running totals of one kind of lengths through all the parts.
template <class Parts, class Pick>
Buffer splits_of(const Parts& parts, Pick pick, size_t& count) {
  count = 0;
  for (auto& part : parts) count += pick(part).size();
  Buffer splits(8 * (count + 1));
  i64* out = reinterpret_cast<i64*>(splits.data());
  i64 total = *out++ = 0;
  for (auto& part : parts) {
    const Growing<i64>& lengths = pick(part);
    for (size_t i = 0; i < lengths.size(); i++) *out++ = total += lengths.data()[i];
  }
  return splits;
}

}  // namespace

ParseJob::ParseJob(const Plan& plan, const Records& records, std::vector<u8*> bases, std::optional<Partner> partner)
    : Job(records.size(), cost_of(plan, records) + (partner ? cost_of(*partner->plan, *partner->records) : 0)),
      joined(plan.columns.size()),
      plan_(plan),
      records_(records),
      bases_(std::move(bases)),
      unblended_(bases_),
      partner_(std::move(partner)),
      parts_(tasks()) {
  for (size_t column = 0; column < plan.columns.size(); column++) {
    if (!plan.columns[column].dense()) collected_.push_back(column);
  }
  if (partner_) {
    for (auto [ours, theirs] : partner_->pairs) unblended_[ours] = nullptr;
  }
}

void ParseJob::run(size_t task, size_t begin, size_t end) {
  Part& part = parts_[task];
  part.columns.resize(collected_.size());
  PayloadReader reader(records_, begin, end, plan_.keeps_payloads ? &part.payloads : nullptr);
  RecordParser parser(plan_);
  std::optional<PayloadReader> other_reader;
  std::optional<RecordParser> other;
  Growing<u8> spare;
  if (partner_) other_reader.emplace(*partner_->records, begin, end), other.emplace(*partner_->plan);

  for (size_t row = begin; row < end; row++) {
    Bytes record = reader.next();
    on_record(reader, [&] {
      parser.open(record);
      parser.write_dense(unblended_.data(), row);
      for (size_t i = 0; i < collected_.size(); i++) parser.collect(collected_[i], part.columns[i]);
    });
    if (row - begin + 1 == kSampledRows) {
      // Room for the rest, at this rate, saves copying each column as it grows.
      for (Collected& column : part.columns) column.numbers.room(column.numbers.size() * (end - row) / kSampledRows * 5 / 4);
    }
    if (partner_) {
      Bytes second = other_reader->next();
      on_record(*other_reader, [&] { other->open(second); });
      for (const auto& pair : partner_->pairs) {
        size_t size = plan_.columns[pair.first].row_bytes();
        u8* to = bases_[pair.first] + row * size;
        const u8* a = on_record(reader, [&] { return parser.dense(pair.first, to); });
        const u8* b = on_record(*other_reader, [&] { return other->dense(pair.second, spare.room(size)); });
        blend<float>(a, b, partner_->weights[row], to, size / 4);
      }
      other_reader->check_intact();
      for (size_t column : other->unlabelled) part.unlabelled.push_back({true, column, row});
    }
    reader.check_intact();
    for (size_t column : parser.unlabelled) part.unlabelled.push_back({false, column, row});
  }
}

void ParseJob::complete() {
  for (Part& part : parts_) unlabelled.insert(unlabelled.end(), part.unlabelled.begin(), part.unlabelled.end());
  for (size_t i = 0; i < collected_.size(); i++) {
    Joined& out = joined[collected_[i]];
    size_t rows;
    out.row_splits = splits_of(parts_, [&](const Part& part) -> auto& { return part.columns[i].row_lengths; }, rows);
    out.step_splits = splits_of(parts_, [&](const Part& part) -> auto& { return part.columns[i].step_lengths; }, out.steps);
    for (Part& part : parts_) out.number_bytes += part.columns[i].numbers.size();
    out.numbers = Buffer(out.number_bytes);
    u8* to = out.numbers.data();
    for (Part& part : parts_) {
      Collected column = std::move(part.columns[i]);
      to = std::copy_n(column.numbers.data(), column.numbers.size(), to);
      out.strings.insert(out.strings.end(), column.strings.data(), column.strings.data() + column.strings.size());
    }
  }
}

}  // namespace plait
