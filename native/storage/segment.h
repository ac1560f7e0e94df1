// The bytes that records live in: a mapped file, a file read piece by piece, or a block in memory.
#pragma once

#include <memory>
#include <vector>

#include "runtime/base.h"

namespace plait {

// Bytes [begin, end) of the record stream of the file called `name`.
class Segment {
 public:
  virtual ~Segment() = default;

  // Copies out a range of a segment that has no `data`. False if the file no longer holds it.
  virtual bool read(u64 /*offset*/, u8* /*to*/, size_t /*size*/) const { return false; }
  // True once a read has met the end of a mapped file that was cut. Such reads see zeros.
  virtual bool cut() const { return false; }
  // Asks the system to bring a range in from the disk.
  virtual void will_need(u64 /*offset*/, u64 /*size*/) const {}

  const u8* at(u64 offset) const { return data + (offset - begin); }

  std::string name;
  const u8* data = nullptr;
  u64 begin = 0, end = 0;
};

using SegmentPtr = std::shared_ptr<Segment>;

// The pieces joined, as the part of a stream that starts at `begin`.
SegmentPtr memory_segment(std::string name, u64 begin, const std::vector<Bytes>& pieces);

// The whole of an open file, or null where it cannot be mapped. The descriptor stays the caller's.
SegmentPtr mapped_segment(std::string name, int descriptor, u64 size);

// The same, read by a system call for each record. `path` reopens the file when too many are open.
SegmentPtr file_segment(std::string name, std::string path, int descriptor, u64 size);

// Takes SIGBUS back if another library has claimed it since the last call.
void guard_mappings();

}  // namespace plait
