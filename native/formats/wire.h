// Protobuf's wire format: bounds-checked reading, and writing.
#pragma once

#include "runtime/base.h"

namespace plait::wire {

enum Type : u32 { kVarint = 0, kFixed64 = 1, kDelimited = 2, kGroupStart = 3, kGroupEnd = 4, kFixed32 = 5 };

constexpr int kMaxNesting = 100;  // of unknown groups, as in protobuf

constexpr u32 tag(u32 field, Type type) { return field << 3 | type; }

[[noreturn]] inline void malformed(const char* what) {
  throw DataError(DataError::Parse, std::string("not a valid protobuf message: ") + what);
}

class Reader {
 public:
  explicit Reader(Bytes bytes) : at_(bytes.data), end_(bytes.end()) {}

  bool more() const { return at_ < end_; }
  size_t left() const { return size_t(end_ - at_); }
  const u8* position() const { return at_; }

  PLAIT_INLINE u64 varint() {
    u64 value = 0;
    for (int shift = 0; shift < 70 && at_ < end_; shift += 7) {
      u8 byte = *at_++;
      value |= u64(byte & 127) << shift;
      if (byte < 128) return value;
    }
    malformed("a number is cut short or too long");
  }

  PLAIT_INLINE u32 tag() {
    const u8* start = at_;
    u64 value = small();
    if (value < 8 || value > UINT32_MAX || at_ - start > 5) malformed("a field has an impossible number");
    return u32(value);
  }

  PLAIT_INLINE Bytes take(u64 size) {
    if (size > left()) malformed("a field runs past the end of its message");
    at_ += size;
    return {at_ - size, size_t(size)};
  }

  PLAIT_INLINE Bytes delimited() { return take(small()); }

  // Passes over the value of a field whose tag has been read.
  void skip(u32 read, int depth = 0) {
    switch (read & 7) {
      case kVarint: return void(varint());
      case kFixed64: return void(take(8));
      case kDelimited: return void(delimited());
      case kFixed32: return void(take(4));
      case kGroupStart:
        if (depth >= kMaxNesting) malformed("groups are nested more than 100 deep");
        for (u32 inner; (inner = tag()) != read + 1;) skip(inner, depth + 1);
        return;
      default: malformed("a field has an unknown wire type");
    }
  }

 private:
  // A varint that is most often one byte.
  PLAIT_INLINE u64 small() {
    if (PLAIT_LIKELY(at_ < end_)) {
      u8 byte = *at_;
      if (PLAIT_LIKELY(byte < 128)) return at_++, byte;
    }
    return varint();
  }

  const u8 *at_, *end_;
};

// Calls `action` on each occurrence of a length-delimited field and skips every other field.
template <class Action>
PLAIT_INLINE void each(Bytes message, u32 field, Action&& action) {
  for (Reader reader(message); reader.more();) {
    u32 read = reader.tag();
    if (PLAIT_LIKELY(read == tag(field, kDelimited))) {
      action(reader.delimited());
    } else {
      reader.skip(read);
    }
  }
}

inline size_t varint_size(u64 value) {
  size_t size = 1;
  while (value >>= 7) size++;
  return size;
}

// The size of a length-delimited field, numbered below 16, with this much in it.
inline size_t delimited_size(size_t size) { return 1 + varint_size(size) + size; }

inline void put_varint(std::string& out, u64 value) {
  for (; value >= 128; value >>= 7) out.push_back(char(value | 128));
  out.push_back(char(value));
}

inline void put_header(std::string& out, u32 field, size_t size) {
  put_varint(out, tag(field, kDelimited));
  put_varint(out, size);
}

inline void put_delimited(std::string& out, u32 field, std::string_view content) {
  put_header(out, field, content.size());
  out.append(content);
}

}  // namespace plait::wire
