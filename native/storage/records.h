// References to records: nothing is read or checked until a payload is asked for.
#pragma once

#include <vector>

#include "runtime/buffer.h"
#include "storage/segment.h"

namespace plait {

// Where one record's frame is.
struct Place {
  const Segment* segment;
  u64 offset, end;
  i64 number;  // in its file
};

// Indexed files, numbered through as one sequence. The index arrays stay the caller's.
class RecordTable {
 public:
  void add(SegmentPtr segment, const u64* starts, const u64* ends, u64 count);
  u64 size() const { return firsts_.back(); }
  u64 bytes() const { return bytes_; }
  Place place(u64 position) const;
  void prefetch_index(u64 position) const;
  SegmentPtr segment(u64 position) const { return files_[file_of(position)].segment; }

 private:
  struct File {
    SegmentPtr segment;
    const u64 *starts, *ends;
  };

  size_t file_of(u64 position) const;

  std::vector<File> files_;
  std::vector<u64> firsts_{0};
  u64 bytes_ = 0;
};

// Some records in some order: positions in a table, places in segments, or bare payloads.
class Records {
 public:
  Records() = default;
  // Positions must be below the table's size.
  Records(std::shared_ptr<const RecordTable> table, std::vector<i64> positions);
  // Payloads with no framing, in memory that stays the caller's.
  explicit Records(std::vector<Bytes> payloads);

  // Appends the frame at [offset, end), which must lie in the segment.
  void add(const SegmentPtr& segment, u64 offset, u64 end, i64 number);
  // Neither takes bare payloads.
  Records take(const i64* rows, size_t count) const;
  static Records join(const std::vector<const Records*>& parts);

  size_t size() const { return positions_.size() + places_.size() + payloads_.size(); }
  u64 bytes() const;  // exact for places and payloads, estimated for a table
  bool bare() const { return !payloads_.empty(); }
  Place place(size_t row) const { return table_ ? table_->place(u64(positions_[row])) : places_[row].place; }
  // Asks the system to read these records ahead.
  void will_need() const;

 private:
  friend class PayloadReader;

  struct Owned {
    Place place;
    u32 owner;  // in segments_
  };

  std::shared_ptr<const RecordTable> table_;
  std::vector<i64> positions_;
  std::vector<SegmentPtr> segments_;
  std::vector<Owned> places_;
  std::vector<Bytes> payloads_;
};

// Gives one thread the checked payloads of rows [begin, end), in order, fetching ahead into the CPU's cache.
class PayloadReader {
 public:
  // A payload lasts until the next call; with `kept`, as long as that list and the records do.
  PayloadReader(const Records& records, size_t begin, size_t end, std::vector<Buffer>* kept = nullptr);

  Bytes next();
  // Adds the last payload's place to an error about it, and throws it.
  [[noreturn]] void fail(DataError error) const;
  // Throws if the last payload's file was cut while it was being used.
  void check_intact() const;

 private:
  static constexpr size_t kAhead = 4;

  void look_ahead(size_t row);

  const Records& records_;
  size_t row_, end_;
  std::vector<Buffer>* kept_;
  Buffer scratch_;
  Place coming_[kAhead], current_{};
};

// Throws if a mapped file that these records lie in has been cut.
void check_intact(const Records& records);

}  // namespace plait
