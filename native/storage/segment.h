// The places that bytes are in: a mapped file, a file read piece by piece, a block in memory, or whole files.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/buffer.h"

namespace plait {

class Segment;

// How a format wraps its bytes. `open` checks them and narrows them to what they wrap, or returns what is wrong.
struct Framing {
  const char* (*open)(Bytes& frame, u32 checksum);
};

// Where some bytes are, and how to check them.
struct Span {
  const Segment* segment;
  const Framing* framing;  // null for plain bytes
  u64 offset, end;
  i64 number;        // in its segment
  u32 checksum = 0;  // for a framing whose checksum is not in the file
};

// Bytes [begin, end) of the file called `name`, inflated if it is compressed.
class Segment {
 public:
  virtual ~Segment() = default;

  // A span of a segment that has no `data` or has `faulted`, read into the scratch if need be. Null if the file has
  // been cut before its end.
  virtual Bytes read(const Span&, Buffer& /*scratch*/) const { return {}; }
  // The same for up to `count` bytes from `first` on, of a span with no framing. It gives the whole's `size` too.
  virtual Bytes read_part(Span span, u64 first, size_t count, Buffer& scratch, size_t& size) const {
    size = span.end - span.offset;
    span.offset += first, span.end = std::min(span.end, span.offset + count);
    return read(span, scratch);
  }
  // The file and record that an error names; -1 for none.
  virtual std::pair<std::string, i64> origin(const Span& span) const { return {name, span.number}; }
  // True once a page of a mapped file could not be read. `data` has zeros in the place of each such page.
  virtual bool faulted() const { return false; }
  virtual bool zeroed(const Span&) const { return false; }
  // Whether it is a copy in the cache folder that is opened for each read, and so is lost when that is emptied.
  virtual bool loose() const { return false; }
  // Asks the system to bring a range in from the disk.
  virtual void will_need(u64 /*offset*/, u64 /*size*/) const {}

  // The page in which a mapped file is cut raises no signal: the rest of it reads as zeros. So where no checksum would
  // show that, one byte near the end that is not zero is watched. Call this before any thread reads the segment.
  virtual void watch_end() {}
  bool may_be_cut() const { return watched && *static_cast<const volatile u8*>(watched) != watched_value; }

  const u8* at(u64 offset) const { return data + (offset - begin); }

  std::string name;
  const u8* data = nullptr;
  u64 begin = 0, end = UINT64_MAX;
  const u8* watched = nullptr;
  u8 watched_value = 0;
};

using SegmentPtr = std::shared_ptr<Segment>;

// A file that has to be opened again is no longer the one that it was.
struct FileGone : std::runtime_error {
  FileGone(const std::string& name, std::string copy) : std::runtime_error(name), copy(std::move(copy)) {}

  std::string copy;  // its path, if what is gone is only a copy of the file
};

// The pieces joined, as the part of a stream that starts at `begin`.
SegmentPtr memory_segment(std::string name, u64 begin, const std::vector<Bytes>& pieces);

// The whole of an open file, or null where it cannot be mapped. The descriptor stays the caller's. `path` opens it
// again, and is empty if it has no name. A `copy` may be removed and made again at any time.
SegmentPtr mapped_segment(std::string name, std::string path, int descriptor, u64 size, bool copy);

// The same, read by a system call for each record. It is opened again when too many are open.
SegmentPtr file_segment(std::string name, std::string path, int descriptor, u64 size, bool copy);

// The same, holding no descriptor until it is read.
SegmentPtr file_behind_mapping(std::string name, std::string path, int descriptor, u64 size, bool copy);

// For tests: limits how many such files keep a descriptor between reads. Returns the previous limit.
int set_most_open_files(int count);

// Files that are each read whole, chosen by a span's number.
SegmentPtr whole_files(std::vector<std::string> paths);

// How many pages of mapped files could not be read.
inline std::atomic<u64> page_faults{0};

// Takes SIGBUS back if another library has claimed it since the last call.
void guard_mappings();

}  // namespace plait
