// TFRecord framing: length (8 bytes), its checksum (4), payload, its checksum (4).
#pragma once

#include <vector>

#include "storage/segment.h"

namespace plait {

constexpr u64 kHeaderSize = 12, kFrameOverhead = 16;
constexpr u64 kMaxRecordSize = (u64(1) << 31) - 1;  // protobuf's own limit for a message

// Whether the 12 bytes are a length followed by its checksum.
bool valid_header(const u8* header);

// Writes the frame of `payload` into `to`, which has room for kFrameOverhead more bytes than the payload.
void write_frame(Bytes payload, u8* to);

// A frame must fill its span exactly, and both of its checksums must hold.
extern const Framing kRecordFraming;
// A piece of a record has no frame, and must have the CRC32C that its span states.
extern const Framing kPieceFraming;

struct Scan {
  std::vector<u64> offsets;  // each whole record's start, then where the scan stopped
  u64 needed = 0;            // if it stopped inside a record: the bytes that it takes to go on
  const char* fault = nullptr;
};

// Walks the headers from `offset`, for at most `max_records` records and about `max_bytes` bytes.
// Payloads are checked when they are read.
Scan scan(const Segment& segment, u64 offset, u64 max_records, u64 max_bytes);

struct Damage {
  u64 offset, size;
  const char* reason;
};

struct Salvage {
  std::vector<u64> starts, ends;
  std::vector<Damage> damage;
  u64 stop = 0;
};

// Checks every record from `offset` for about `max_bytes` bytes, stepping over damage to the next sound record.
Salvage salvage(const Segment& segment, u64 offset, u64 max_bytes);

}  // namespace plait
