#include "storage/spans.h"

#include <algorithm>
#include <cerrno>
#include <tuple>
#include <unordered_map>

#include "runtime/copy.h"
#include "runtime/pool.h"

namespace plait {
namespace {

constexpr size_t kAhead = 8;
const char* const kCut = "the file was cut while it was being read";

DataError lost(const char* reason, const Span& span) {
  DataError error(DataError::Loss, reason);
  std::tie(error.path, error.record) = span.segment->origin(span);
  error.offset = error.record < 0 ? -1 : i64(span.offset);
  return error;
}

}  // namespace

void SpanTable::add(SegmentPtr segment, const Framing* framing, const u64* starts, const u64* ends, u64 count, const u64* seals) {
  if (!count) return;
  if (!framing) segment->watch_end();
  sealed_ |= seals != nullptr;
  bytes_ += segment->end - segment->begin;
  files_.push_back({std::move(segment), framing, starts, ends, seals});
  firsts_.push_back(size() + count);
}

void SpanTable::add_windows(SegmentPtr segment, u64 first, u64 step, u64 size, u64 count) {
  if (!count) return;
  segment->watch_end();
  bytes_ += size * count;
  files_.push_back({std::move(segment), nullptr, nullptr, nullptr, nullptr, first, step, size});
  firsts_.push_back(this->size() + count);
}

void SpanTable::add_all(const SpanTable& other) {
  sealed_ |= other.sealed_, bytes_ += other.bytes_;
  files_.insert(files_.end(), other.files_.begin(), other.files_.end());
  for (u64 base = size(), file = 1; file < other.firsts_.size(); file++) firsts_.push_back(base + other.firsts_[file]);
}

// Without branches: shuffled positions would mispredict every one.
size_t SpanTable::file_of(u64 position) const {
  size_t file = 0;
  for (size_t span = files_.size(); span > 1; span -= span / 2) file += firsts_[file + span / 2] <= position ? span / 2 : 0;
  return file;
}

Span SpanTable::place(u64 position) const {
  size_t file = file_of(position);
  u64 number = position - firsts_[file];
  const File& found = files_[file];
  if (u64 start = found.first + number * found.step; !found.starts) return {found.segment.get(), nullptr, start, start + found.size, i64(number)};
  Span span{found.segment.get(), found.framing, found.starts[number], found.ends[number], i64(number)};
  return found.seals ? sealed(span, found.seals[number]) : span;
}

// The searches go step by step together, since each alone would wait for every one of its own loads.
std::vector<const Segment*> SpanTable::segments(const Growing<i64>& positions) const {
  std::vector<size_t> files(positions.size());
  for (size_t span = files_.size(); span > 1; span -= span / 2) {
    for (size_t i = 0, half = span / 2; i < files.size(); i++) files[i] += half & -size_t(firsts_[files[i] + half] <= u64(positions[i]));
  }
  std::vector<const Segment*> found(files.size());
  for (size_t i = 0; i < files.size(); i++) found[i] = files_[files[i]].segment.get();
  return found;
}

Spans::Spans(std::shared_ptr<const SpanTable> table, Growing<i64> positions, u64 row_bytes)
    : table_(std::move(table)), positions_(std::move(positions)), bytes_(row_bytes * positions_.size()) {
  // Pieces differ too much in size for an estimate, so they are listed.
  if (Spans none; table_->is_sealed()) *this = join({this, &none});
}

Spans Spans::among(const std::vector<const SpanTable*>& tables, const i64* which, const i64* positions, size_t count) {
  Spans spans;
  for (auto* table : tables) spans.owners_.push_back(table->segment(0));
  spans.places_ = Growing<Owned>(count);
  // With nothing else in the loop, the index's cache misses overlap.
  spread(count, 30, [&](size_t begin, size_t end) {
    for (size_t row = begin; row < end; row++) spans.places_[row] = {tables[size_t(which[row])]->place(u64(positions[row])), u32(which[row])};
  });
  for (const Owned& owned : spans.places_) spans.bytes_ += owned.place.end - owned.place.offset;
  return spans;
}

Spans Spans::take(const i64* rows, size_t count) const {
  Spans taken;
  if (table_) {
    taken.table_ = table_;
    taken.positions_ = Growing<i64>(count);
    taken.bytes_ = count ? bytes_ / size() * count : 0;
    for (size_t i = 0; i < count; i++) taken.positions_[i] = positions_[size_t(rows[i])];
    return taken;
  }
  // Only the owners still referred to are kept, so that a shuffle buffer lets old blocks go.
  std::vector<u32> renumbered(owners_.size(), UINT32_MAX);
  taken.places_.room(count);
  for (size_t i = 0; i < count; i++) {
    const Owned& owned = places_[size_t(rows[i])];
    u32& owner = renumbered[owned.owner];
    if (owner == UINT32_MAX) owner = u32(taken.owners_.size()), taken.owners_.push_back(owners_[owned.owner]);
    taken.list(owned.place, owner);
  }
  return taken;
}

Spans Spans::within(const u64* starts, const u64* ends, const i64* numbers) const {
  Spans parts;
  parts.owners_ = table_ ? std::vector<Owner>{table_} : owners_;
  parts.places_.room(size());
  std::vector<const Segment*> segments = table_ ? table_->segments(positions_) : std::vector<const Segment*>();
  for (size_t row = 0; row < size(); row++) {
    const Segment* segment = table_ ? segments[row] : places_[row].place.segment;
    parts.list({segment, nullptr, starts[row], ends[row], numbers[row]}, table_ ? 0 : places_[row].owner);
  }
  return parts;
}

Spans Spans::join(const std::vector<const Spans*>& parts) {
  Spans joined;
  if (parts.empty()) return joined;
  auto table = parts[0]->table_;
  if (table && std::all_of(parts.begin(), parts.end(), [&](auto* part) { return part->table_ == table; })) {
    joined.table_ = table;
    for (auto* part : parts) joined.positions_.append(part->positions_.data(), part->size()), joined.bytes_ += part->bytes_;
    return joined;
  }
  std::unordered_map<const void*, u32> numbers;
  auto number_of = [&](const Owner& owner) {
    auto [entry, added] = numbers.try_emplace(owner.get(), u32(joined.owners_.size()));
    if (added) joined.owners_.push_back(owner);
    return entry->second;
  };
  size_t total = 0;
  for (auto* part : parts) total += part->size();
  joined.places_.room(total);
  for (auto* part : parts) {
    u32 own = part->table_ ? number_of(part->table_) : 0;
    for (i64 position : part->positions_) joined.list(part->table_->place(u64(position)), own);
    std::vector<u32> renumbered;
    for (auto& owner : part->owners_) renumbered.push_back(number_of(owner));
    for (auto& owned : part->places_) joined.list(owned.place, renumbered[owned.owner]);
  }
  return joined;
}

void Spans::will_need() const {
  Blocked blocked;
  for (size_t row = 0; row < size();) {
    Span run = place(row);
    for (row++; row < size(); row++) {
      Span next = place(row);
      if (next.segment != run.segment || next.offset != run.end) break;
      run.end = next.end;
    }
    if (run.offset < run.end) run.segment->will_need(run.offset, run.end - run.offset);
  }
}

Spans Spans::secured(std::vector<std::string>& gone) const {
  Spans result;
  Buffer scratch;
  for (size_t row = 0; row < size(); row++) {
    Span span = place(row);
    Owner owner = table_ ? table_ : owners_[places_[row].owner];
    try {
      const Segment& segment = *span.segment;
      Bytes bytes = segment.loose() && span.offset < span.end && span.end <= segment.end ? segment.read(span, scratch) : Bytes{};
      if (bytes.data) {
        SegmentPtr copy = memory_segment(segment.name, span.offset, {bytes});
        owner = copy, span.segment = copy.get();
      }
    } catch (const FileGone& error) {
      gone.push_back(error.copy);
    } catch (const FileError&) {
      // It is the row's error, when the row is read.
    }
    result.add(owner, span);
  }
  return result;
}

void Reading::verify() const {
  if (page_faults == faults_before_) return;
  Buffer scratch;
  for (size_t row = 0; row < spans.size(); row++) {
    Span span = spans.place(row);
    if (copied_[row] || !span.segment->zeroed(span)) continue;
    if (!span.segment->read(span, scratch).data) throw lost(kCut, span);
    throw FileError(EIO, span.segment->name);
  }
}

bool Spans::same_as(const Spans& other) const {
  bool same = size() == other.size();
  for (size_t row = 0; same && row < size(); row++) {
    Span ours = place(row), theirs = other.place(row);
    // Whole files that were named apart have segments of their own.
    auto file = ours.segment->origin(ours);
    same = ours.segment == theirs.segment ? std::tie(ours.framing, ours.offset, ours.end, ours.number) == std::tie(theirs.framing, theirs.offset, theirs.end, theirs.number)
                                          : file.second < 0 && !ours.segment->data && file == theirs.segment->origin(theirs);
  }
  return same;
}

// Looked up in one loop, the index's cache misses overlap.
SpanReader::SpanReader(Reading& reading, size_t begin, size_t end) : spans_(end - begin), copied_(reading.copied_.data() + begin) {
  for (size_t row = begin; row < end; row++) spans_[row - begin] = reading.spans.place(row);
  for (const Span& span : spans_) PLAIT_PREFETCH(&span.segment->data);
  for (size_t row = 0; row < kAhead; row++) fetch(row);
}

PLAIT_INLINE void SpanReader::fetch(size_t row) const {
  if (row >= spans_.size()) return;
  const Span& span = spans_[row];
  const Segment& segment = *span.segment;
  if (!segment.data || span.offset < segment.begin || span.end > segment.end || span.end <= span.offset) return;
  if (segment.watched) PLAIT_PREFETCH(segment.watched);
  fetch_start(segment.at(span.offset), span.end - span.offset);
}

Bytes SpanReader::next(Buffer& scratch) {
  fetch(row_ + kAhead);
  const Span& span = spans_[row_++];
  const Segment& segment = *span.segment;
  if (span.offset < segment.begin || span.end > segment.end || span.end < span.offset) throw lost("the index does not fit the file", span);
  if (PLAIT_LIKELY(segment.data)) {
    auto sound = [&] { return PLAIT_LIKELY(!page_faults.load(std::memory_order_relaxed)) || !segment.faulted(); };
    if (PLAIT_LIKELY(span.framing || !segment.may_be_cut()) && sound()) {
      Bytes bytes{segment.at(span.offset), span.end - span.offset};
      const char* fault = span.framing ? span.framing->open(bytes, span.checksum) : nullptr;
      // Checking may itself have met a lost page.
      if (sound()) return PLAIT_LIKELY(!fault) ? bytes : throw lost(fault, span);
    }
    copied_[row_ - 1] = true;
  }
  Bytes bytes = segment.read(span, scratch);
  if (!bytes.data) throw lost(kCut, span);
  if (const char* fault = span.framing ? span.framing->open(bytes, span.checksum) : nullptr) throw lost(fault, span);
  return bytes;
}

Bytes read_start(const Span& span, size_t count, Buffer& scratch, size_t& size) {
  Bytes bytes = span.segment->read_part(span, 0, count, scratch, size);
  return bytes.data ? bytes : throw lost(kCut, span);
}

const u8* read_part(const Span& span, size_t first, size_t count, Buffer& scratch, size_t size) {
  size_t now;
  Bytes bytes = span.segment->read_part(span, first, count, scratch, now);
  return bytes.data && now == size && bytes.size == count ? bytes.data : throw lost("the file changed while it was being read", span);
}

}  // namespace plait
