// The lazy column of bytes, whatever their format: nothing is read or checked until a span's bytes are asked for.
#pragma once

#include <vector>

#include "storage/segment.h"

namespace plait {

// A piece of a record has a seal: the record's number in its upper half, and the piece's checksum in its lower.
inline Span sealed(Span span, u64 seal) { return span.number = i64(seal >> 32), span.checksum = u32(seal), span; }

// Indexed files, numbered through as one sequence. The index arrays stay the caller's.
class SpanTable {
 public:
  void add(SegmentPtr segment, const Framing* framing, const u64* starts, const u64* ends, u64 count, const u64* seals = nullptr);
  // A file that needs no index: `count` spans of `size` plain bytes, `step` apart.
  void add_windows(SegmentPtr segment, u64 first, u64 step, u64 size, u64 count);
  void add_all(const SpanTable& other);
  bool is_sealed() const { return sealed_; }
  u64 size() const { return firsts_.back(); }
  u64 bytes() const { return bytes_; }
  Span place(u64 position) const;
  const SegmentPtr& segment(u64 position) const { return files_[file_of(position)].segment; }
  // Each one's segment, which lasts as long as the table.
  std::vector<const Segment*> segments(const Growing<i64>& positions) const;

 private:
  struct File {
    SegmentPtr segment;
    const Framing* framing;
    const u64 *starts, *ends, *seals;
    u64 first = 0, step = 0, size = 0;  // if it has no starts
  };

  size_t file_of(u64 position) const;

  std::vector<File> files_;
  std::vector<u64> firsts_{0};
  u64 bytes_ = 0;
  bool sealed_ = false;
};

// Some spans in some order: positions in a table, or a list.
class Spans {
 public:
  // What keeps a span's segment alive: itself, or a table, so that rows from thousands of files share one.
  using Owner = std::shared_ptr<const void>;

  Spans() = default;
  // Positions must be below the table's size. `row_bytes` is about the size of each.
  Spans(std::shared_ptr<const SpanTable> table, Growing<i64> positions, u64 row_bytes);

  template <class T>
  void add(const std::shared_ptr<T>& owner, const Span& span) {
    if (owners_.empty() || owners_.back() != owner) owners_.push_back(owner);
    list(span, u32(owners_.size() - 1));
  }
  // For each row, a position in one of these tables, which have one file each and are not kept.
  static Spans among(const std::vector<const SpanTable*>& tables, const i64* which, const i64* positions, size_t count);
  Spans take(const i64* rows, size_t count) const;
  // For each row, other bytes of its segment, with no framing and with another number.
  Spans within(const u64* starts, const u64* ends, const i64* numbers) const;
  static Spans join(const std::vector<const Spans*>& parts);

  size_t size() const { return positions_.size() + places_.size(); }
  u64 bytes() const { return bytes_; }  // estimated for a table
  Span place(size_t row) const { return table_ ? table_->place(u64(positions_[row])) : places_[row].place; }
  // Asks the system to read these ahead.
  void will_need() const;
  // The same spans, with those in loose copies read into memory now. It lists the copies that are gone.
  Spans secured(std::vector<std::string>& gone) const;
  bool same_as(const Spans& other) const;

 private:
  struct Owned {
    Span place;
    u32 owner;  // in owners_
  };

  void list(const Span& span, u32 owner) { places_.push({span, owner}), bytes_ += span.end - span.offset; }

  std::shared_ptr<const SpanTable> table_;
  Growing<i64> positions_;
  std::vector<Owner> owners_;
  Growing<Owned> places_;
  u64 bytes_ = 0;
};

// One reading of some spans, by any number of threads. The spans must outlive it.
class Reading {
 public:
  explicit Reading(const Spans& spans) : spans(spans), copied_(spans.size()) {}

  // Throws if bytes that were given out where they lie in a mapped file may have turned to zeros since.
  void verify() const;

  const Spans& spans;

 private:
  friend class SpanReader;

  const u64 faults_before_ = page_faults;
  std::vector<u8> copied_;  // whether each row was read past its mapping
};

// Gives one thread the checked bytes of rows [begin, end), in order, fetching ahead into the CPU's cache.
class SpanReader {
 public:
  SpanReader(Reading& reading, size_t begin, size_t end);

  // The bytes are in the scratch, or else last as long as the spans.
  Bytes next(Buffer& scratch);
  // Whether the next may be read in parts instead, by the functions below.
  bool can_defer() const { return !spans_[row_].framing && !spans_[row_].segment->data; }
  const Span& skip() { return spans_[row_++]; }

 private:
  void fetch(size_t row) const;

  std::vector<Span> spans_;
  u8* copied_;
  size_t row_ = 0;
};

// About so many of a span's first bytes, and the `size` of it all.
Bytes read_start(const Span& span, size_t count, Buffer& scratch, size_t& size);
// Bytes that lie within a span of that size.
const u8* read_part(const Span& span, size_t first, size_t count, Buffer& scratch, size_t size);

}  // namespace plait
