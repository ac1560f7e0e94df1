#include "kernels/parse.h"

#include <algorithm>

#include "runtime/copy.h"

namespace plait {
namespace {

constexpr size_t kSampledRows = 8;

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

// Copies a column's short strings side by side, while their records are in cache. Python makes its objects a column at
// a time, on one thread, and would otherwise wait for memory at each.
Buffer gather_short(Growing<Bytes>& strings) {
  constexpr size_t kShort = 128;
  size_t total = 0;
  for (Bytes string : strings) total += string.size <= kShort ? string.size : 0;
  if (!total) return {};
  Buffer copies(total);
  u8* to = copies.data();
  for (Bytes& string : strings) {
    if (string.size <= kShort) copy_short(to, string.data, string.size), string.data = std::exchange(to, to + string.size);
  }
  return copies;
}

}  // namespace

void Parse::want(size_t column, u8* base) {
  bases_.at(column) = base;
  if (!plan_.columns[column].dense()) collected_.push_back(column);
  keeps_records_ |= plan_.columns[column].strings();
}

void Parse::begin(size_t task, size_t begin, size_t end) {
  Part& part = parts_[task];
  part.parser = std::make_unique<RecordParser>(plan_), part.columns.resize(collected_.size());
  part.begin = begin, part.end = end;
}

void Parse::end(size_t task) {
  Part& part = parts_[task];
  if (part.parser) part.unlabelled = std::move(part.parser->unlabelled);
  part.parser.reset(), part.columns.resize(collected_.size()), part.targets.resize(collected_.size());
  for (Collected& column : part.columns) {
    if (Buffer copies = gather_short(column.strings); copies.data()) part.records.push_back(std::move(copies));
  }
}

void Parse::run(Row& row) {
  Part& part = parts_[row.task];
  Value& record = row.in(0);
  if (keeps_records_ && !record.lasting) part.records.push_back(record.detach());
  part.parser->open(record.bytes, row.number);
  part.parser->write_dense(bases_.data());
  for (size_t i = 0; i < collected_.size(); i++) part.parser->collect(collected_[i], part.columns[i]);
  if (row.number - part.begin + 1 == kSampledRows) {
    // Room for the rest, at this rate, saves copying each column as it grows.
    for (Collected& column : part.columns) column.numbers.room(column.numbers.size() * (part.end - row.number) / kSampledRows * 5 / 4);
  }
}

void Feature::run(Row& row) {
  RecordParser& parser = *parse_.parts_[row.task].parser;
  const Value& record = row.in(0);
  if (!parse_.plan_.columns[column_].dense()) return row.give({parser.string(column_), {}, record.lasting});
  u8* to = row.make(format_);
  const u8* from = parser.dense(column_, to);
  if (uintptr_t(from) - uintptr_t(record.bytes.data) < record.bytes.size) row.give({{from, format_.bytes()}, format_, record.lasting});
  else if (from != to) std::memcpy(to, from, format_.bytes());
}

// Joins all but the numbers, and finds each part's place among those.
void Parse::lay_out(size_t i) {
  Joined& out = joined[collected_[i]];
  size_t rows, strings = 0;
  out.row_splits = splits_of(parts_, [&](const Part& part) -> auto& { return part.columns[i].row_lengths; }, rows);
  out.step_splits = splits_of(parts_, [&](const Part& part) -> auto& { return part.columns[i].step_lengths; }, out.steps);
  for (Part& part : parts_) out.number_bytes += part.columns[i].numbers.size(), strings += part.columns[i].strings.size();
  out.numbers = Buffer(out.number_bytes);
  out.strings.room(strings);
  u8* to = out.numbers.data();
  for (Part& part : parts_) {
    part.targets[i] = std::exchange(to, to + part.columns[i].numbers.size());
    out.strings.append(part.columns[i].strings.data(), part.columns[i].strings.size());
  }
}

void Parse::complete() {
  size_t rows = 0, bytes = 0;
  for (Part& part : parts_) unlabelled.insert(unlabelled.end(), part.unlabelled.begin(), part.unlabelled.end()), rows += part.end - part.begin;
  // A column's layout takes about a nanosecond for each row, and a nanosecond copies about 16 bytes.
  spread(collected_.size(), rows, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++) lay_out(i);
  });
  for (size_t column : collected_) bytes += joined[column].number_bytes;
  spread(parts_.size(), bytes / parts_.size() / 16, [&](size_t begin, size_t end) {
    for (Part* part = &parts_[begin]; part < parts_.data() + end; part++) {
      for (size_t i = 0; i < collected_.size(); i++) std::copy_n(part->columns[i].numbers.data(), part->columns[i].numbers.size(), part->targets[i]);
      part->columns.clear();
    }
  });
}

}  // namespace plait
