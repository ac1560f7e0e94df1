// The places that bytes are in: a mapped file, a file read piece by piece, a block in memory, or whole files.
#pragma once

#include <memory>
#include <vector>

#include "runtime/buffer.h"

namespace plait {

class Segment;

// How a format wraps its bytes. `open` checks them and narrows them to what they wrap, or returns what is wrong.
struct Framing {
  const char* (*open)(Bytes& frame);
};

// Where some bytes are, and how to check them.
struct Span {
  const Segment* segment;
  const Framing* framing;  // null for plain bytes
  u64 offset, end;
  i64 number;  // in its segment
};

// Bytes [begin, end) of the file called `name`, inflated if it is compressed.
class Segment {
 public:
  virtual ~Segment() = default;

  // A span of a segment that has no `data`, read into the scratch if need be. Null if the file no longer holds it.
  virtual Bytes read(const Span&, Buffer& /*scratch*/) const { return {}; }
  // The file and record that an error names; -1 for none.
  virtual std::pair<std::string, i64> origin(const Span& span) const { return {name, span.number}; }
  // True once a read has met the end of a mapped file that was cut. Such reads see zeros.
  virtual bool cut() const { return false; }
  // Asks the system to bring a range in from the disk.
  virtual void will_need(u64 /*offset*/, u64 /*size*/) const {}

  const u8* at(u64 offset) const { return data + (offset - begin); }

  std::string name;
  const u8* data = nullptr;
  u64 begin = 0, end = UINT64_MAX;
};

using SegmentPtr = std::shared_ptr<Segment>;

// The pieces joined, as the part of a stream that starts at `begin`.
SegmentPtr memory_segment(std::string name, u64 begin, const std::vector<Bytes>& pieces);

// The whole of an open file, or null where it cannot be mapped. The descriptor stays the caller's.
SegmentPtr mapped_segment(std::string name, int descriptor, u64 size);

// The same, read by a system call for each record. `path` reopens the file when too many are open.
SegmentPtr file_segment(std::string name, std::string path, int descriptor, u64 size);

// Files that are each read whole, chosen by a span's number.
SegmentPtr whole_files(std::vector<std::string> paths);

// Whether any mapped file has been cut.
bool any_cut();

// Takes SIGBUS back if another library has claimed it since the last call.
void guard_mappings();

}  // namespace plait
