#include "formats/framing.h"

#include <algorithm>

#include "storage/crc32c.h"

namespace plait {
namespace {

const char* const kBadHeader = "the checksum of the record's length is wrong";
const char* const kBadPayload = "the checksum of the record's data is wrong";
const char* const kTooLarge = "the record claims to be larger than the limit of 2 GiB";
const char* const kCut = "the file ends inside the record";

bool valid_payload(const u8* header, u64 length) {
  return masked_crc32c({header + kHeaderSize, length}) == load<u32>(header + kHeaderSize + length);
}

class Salvager {
 public:
  explicit Salvager(const Segment& segment) : segment_(segment), budget_(4 * (segment.end - segment.begin) + (64 << 20)) {}

  // Why there is no sound record at `offset`; or null, with its end.
  const char* fault(u64 offset, u64& end) const {
    if (segment_.end - offset < kHeaderSize) return kCut;
    if (!valid_header(segment_.at(offset))) return kBadHeader;
    u64 length = load<u64>(segment_.at(offset));
    if (length > kMaxRecordSize) return kTooLarge;
    if (!fits(offset, length)) return kCut;
    end = offset + length + kFrameOverhead;
    return valid_payload(segment_.at(offset), length) ? nullptr : kBadPayload;
  }

  // Where reading goes on after the damage at `offset`. The damaged record's own end is preferred to a
  // search, which could surface records that were stored inside its payload.
  u64 resume(u64 offset) {
    if (segment_.end - offset < kFrameOverhead) return segment_.end;
    const u8* header = segment_.at(offset);
    u64 length = load<u64>(header);
    if (valid_header(header)) {
      if (ends_at_boundary(offset, length)) return offset + length + kFrameOverhead;
    } else if (recover_length(offset, length)) {
      return offset + length + kFrameOverhead;
    }
    for (u64 at = offset + 1; segment_.end - at >= kFrameOverhead; at++) {
      u64 candidate = load<u64>(segment_.at(at));
      if (fits(at, candidate) && valid_header(segment_.at(at)) && (ends_at_boundary(at, candidate) || sound(at, candidate))) return at;
    }
    return segment_.end;
  }

  // Crafted headers could make the search checksum the file once for each of them.
  void spend(u64 bytes, u64 offset) {
    if (bytes <= budget_) return void(budget_ -= bytes);
    DataError error(DataError::Loss, "too many false record headers follow to search for a sound record");
    error.path = segment_.name;
    error.offset = i64(offset);
    throw error;
  }

 private:
  bool fits(u64 offset, u64 length) const {
    return length <= kMaxRecordSize && length + kFrameOverhead <= segment_.end - offset;
  }

  bool ends_at_boundary(u64 offset, u64 length) const {
    if (!fits(offset, length)) return false;
    u64 end = offset + length + kFrameOverhead;
    return end == segment_.end || (segment_.end - end >= kHeaderSize && valid_header(segment_.at(end)));
  }

  bool sound(u64 offset, u64 length) {
    spend(length, offset);
    return valid_payload(segment_.at(offset), length);
  }

  // Finds the length of a record whose header has one wrong byte.
  bool recover_length(u64 offset, u64& length) {
    if (ends_at_boundary(offset, length) && sound(offset, length)) return true;
    u8 header[kHeaderSize];
    for (int place = 0; place < 8; place++) {
      std::memcpy(header, segment_.at(offset), kHeaderSize);
      for (int value = 0; value < 256; value++) {
        header[place] = u8(value);
        length = load<u64>(header);
        if (fits(offset, length) && valid_header(header) && sound(offset, length)) return true;
      }
    }
    return false;
  }

  const Segment& segment_;
  u64 budget_;
};

}  // namespace

bool valid_header(const u8* header) { return masked_crc32c({header, 8}) == load<u32>(header + 8); }

void write_frame(Bytes payload, u8* to) {
  store<u64>(to, payload.size);
  store<u32>(to + 8, masked_crc32c({to, 8}));
  u8* end = std::copy(payload.data, payload.end(), to + kHeaderSize);
  store<u32>(end, masked_crc32c(payload));
}

const Framing kRecordFraming{[](Bytes& frame, u32) -> const char* {
  if (frame.size < kFrameOverhead) return kCut;
  if (!valid_header(frame.data)) return kBadHeader;
  if (load<u64>(frame.data) != frame.size - kFrameOverhead) return "the file has changed since it was indexed";
  if (!valid_payload(frame.data, frame.size - kFrameOverhead)) return kBadPayload;
  frame = {frame.data + kHeaderSize, frame.size - kFrameOverhead};
  return nullptr;
}};

const Framing kPieceFraming{[](Bytes& piece, u32 checksum) {
  return crc32c(piece) == checksum ? nullptr : "the checksum of a step's data is wrong";
}};

Scan scan(const Segment& segment, u64 offset, u64 max_records, u64 max_bytes) {
  Scan result;
  const u64 first = offset;
  while (offset < segment.end && result.offsets.size() < max_records && offset - first < max_bytes) {
    u64 left = segment.end - offset;
    if (left < kHeaderSize) {
      result.needed = kHeaderSize;
      break;
    }
    u8 header[kHeaderSize];  // a copy, so that a file being rewritten cannot change it after the check
    std::memcpy(header, segment.at(offset), kHeaderSize);
    u64 length = load<u64>(header);
    if (!valid_header(header)) result.fault = kBadHeader;
    else if (length > kMaxRecordSize) result.fault = kTooLarge;
    else if (length + kFrameOverhead > left) result.needed = length + kFrameOverhead;
    if (result.fault || result.needed) break;
    result.offsets.push_back(offset);
    offset += length + kFrameOverhead;
    // Neighbouring records tend to be of a size, so this is near a header to come.
    u64 ahead = 8 * (length + kFrameOverhead);
    if (ahead + 64 < segment.end - offset) {
      for (u64 near : {ahead - 48, ahead, ahead + 48}) PLAIT_PREFETCH(segment.at(offset + near));
    }
  }
  result.offsets.push_back(offset);
  return result;
}

Salvage salvage(const Segment& segment, u64 offset, u64 max_bytes) {
  Salvage result;
  Salvager salvager(segment);
  const u64 first = offset;
  while (offset < segment.end && offset - first < max_bytes) {
    u64 end = offset;
    if (const char* reason = salvager.fault(offset, end)) {
      salvager.spend(end - offset, offset);
      end = salvager.resume(offset);
      result.damage.push_back({offset, end - offset, reason});
    } else {
      result.starts.push_back(offset);
      result.ends.push_back(end);
    }
    offset = end;
  }
  result.stop = offset;
  return result;
}

}  // namespace plait
