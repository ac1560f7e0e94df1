#include "storage/records.h"

#include <algorithm>
#include <unordered_map>

#include "formats/framing.h"

namespace plait {
namespace {

const char* const kCut = "the file was cut, replaced or removed while it was being read";

DataError located(DataError error, const Place& place) {
  error.record = place.number;
  if (!place.segment) return error;
  error.path = place.segment->name;
  error.offset = i64(place.offset);
  return error;
}

}  // namespace

void RecordTable::add(SegmentPtr segment, const u64* starts, const u64* ends, u64 count) {
  if (!count) return;
  bytes_ += segment->end - segment->begin;
  files_.push_back({std::move(segment), starts, ends});
  firsts_.push_back(size() + count);
}

// Without branches: shuffled positions would mispredict every one.
size_t RecordTable::file_of(u64 position) const {
  size_t file = 0;
  for (size_t span = files_.size(); span > 1; span -= span / 2) file += firsts_[file + span / 2] <= position ? span / 2 : 0;
  return file;
}

Place RecordTable::place(u64 position) const {
  size_t file = file_of(position);
  u64 number = position - firsts_[file];
  const File& found = files_[file];
  return {found.segment.get(), found.starts[number], found.ends[number], i64(number)};
}

void RecordTable::prefetch_index(u64 position) const {
  size_t file = file_of(position);
  PLAIT_PREFETCH(files_[file].starts + (position - firsts_[file]));
}

Records::Records(std::shared_ptr<const RecordTable> table, std::vector<i64> positions)
    : table_(std::move(table)), positions_(std::move(positions)) {}

Records::Records(std::vector<Bytes> payloads) : payloads_(std::move(payloads)) {}

void Records::add(const SegmentPtr& segment, u64 offset, u64 end, i64 number) {
  if (segments_.empty() || segments_.back() != segment) segments_.push_back(segment);
  places_.push_back({{segment.get(), offset, end, number}, u32(segments_.size() - 1)});
}

Records Records::take(const i64* rows, size_t count) const {
  Records taken;
  if (table_) {
    taken.table_ = table_;
    taken.positions_.resize(count);
    for (size_t i = 0; i < count; i++) taken.positions_[i] = positions_[size_t(rows[i])];
    return taken;
  }
  // Only the segments still referred to are kept, so that a shuffle buffer lets old blocks go.
  std::vector<u32> renumbered(segments_.size(), UINT32_MAX);
  taken.places_.reserve(count);
  for (size_t i = 0; i < count; i++) {
    const Owned& owned = places_[size_t(rows[i])];
    u32& owner = renumbered[owned.owner];
    if (owner == UINT32_MAX) owner = u32(taken.segments_.size()), taken.segments_.push_back(segments_[owned.owner]);
    taken.places_.push_back({owned.place, owner});
  }
  return taken;
}

Records Records::join(const std::vector<const Records*>& parts) {
  Records joined;
  if (parts.empty()) return joined;
  auto table = parts[0]->table_;
  if (table && std::all_of(parts.begin(), parts.end(), [&](auto* part) { return part->table_ == table; })) {
    joined.table_ = table;
    for (auto* part : parts) joined.positions_.insert(joined.positions_.end(), part->positions_.begin(), part->positions_.end());
    return joined;
  }
  std::unordered_map<const Segment*, u32> owners;
  auto owner_of = [&](const SegmentPtr& segment) {
    auto [entry, added] = owners.try_emplace(segment.get(), u32(joined.segments_.size()));
    if (added) joined.segments_.push_back(segment);
    return entry->second;
  };
  size_t total = 0;
  for (auto* part : parts) total += part->size();
  joined.places_.reserve(total);
  for (auto* part : parts) {
    for (i64 position : part->positions_) {
      joined.places_.push_back({part->table_->place(u64(position)), owner_of(part->table_->segment(u64(position)))});
    }
    std::vector<u32> renumbered;
    for (auto& segment : part->segments_) renumbered.push_back(owner_of(segment));
    for (auto& owned : part->places_) joined.places_.push_back({owned.place, renumbered[owned.owner]});
  }
  return joined;
}

u64 Records::bytes() const {
  u64 total = positions_.empty() ? 0 : table_->bytes() / table_->size() * positions_.size();
  for (auto& owned : places_) total += owned.place.end - owned.place.offset;
  for (Bytes payload : payloads_) total += payload.size;
  return total;
}

void Records::will_need() const {
  for (size_t row = 0; row < size() && !bare();) {
    Place run = place(row);
    for (row++; row < size(); row++) {
      Place next = place(row);
      if (next.segment != run.segment || next.offset != run.end) break;
      run.end = next.end;
    }
    if (run.offset < run.end) run.segment->will_need(run.offset, run.end - run.offset);
  }
}

void check_intact(const Records& records) {
  for (size_t row = 0; row < records.size() && !records.bare(); row++) {
    Place place = records.place(row);
    if (place.segment->cut()) throw located({DataError::Loss, kCut}, place);
  }
}

PayloadReader::PayloadReader(const Records& records, size_t begin, size_t end, std::vector<Buffer>* kept)
    : records_(records), row_(begin), end_(end), kept_(kept) {
  for (size_t row = begin; row < std::min(begin + kAhead, end) && !records.bare(); row++) look_ahead(row);
}

void PayloadReader::look_ahead(size_t row) {
  if (records_.table_ && row + 2 * kAhead < end_) records_.table_->prefetch_index(u64(records_.positions_[row + 2 * kAhead]));
  const Place& place = coming_[row % kAhead] = records_.place(row);
  const Segment& segment = *place.segment;
  if (!segment.data || place.offset < segment.begin || place.end > segment.end) return;
  // The hardware follows a long record by itself once it has begun.
  for (u64 at = place.offset, stop = std::min(place.end + 63, at + 1024); at < stop; at += 64) PLAIT_PREFETCH(segment.at(std::min(at, segment.end)));
}

Bytes PayloadReader::next() {
  size_t row = row_++;
  if (records_.bare()) {
    current_.number = i64(row);
    return records_.payloads_[row];
  }
  current_ = coming_[row % kAhead];
  if (row + kAhead < end_) look_ahead(row + kAhead);

  const Segment& segment = *current_.segment;
  u64 size = current_.end - current_.offset;
  if (current_.offset < segment.begin || current_.end > segment.end || current_.end < current_.offset ||
      size > kMaxRecordSize + kFrameOverhead) {
    fail({DataError::Loss, "the index does not fit the file"});
  }
  Bytes frame{nullptr, size};
  if (segment.data) {
    frame.data = segment.at(current_.offset);
  } else {
    if (kept_ || scratch_.capacity() < size) scratch_ = Buffer(size);
    if (!segment.read(current_.offset, scratch_.data(), size)) fail({DataError::Loss, kCut});
    frame.data = scratch_.data();
    if (kept_) kept_->push_back(std::move(scratch_));
  }
  if (const char* fault = frame_fault(frame)) fail({DataError::Loss, fault});
  return {frame.data + kHeaderSize, size - kFrameOverhead};
}

void PayloadReader::fail(DataError error) const {
  check_intact();
  throw located(std::move(error), current_);
}

void PayloadReader::check_intact() const {
  if (current_.segment && current_.segment->cut()) throw located({DataError::Loss, kCut}, current_);
}

}  // namespace plait
