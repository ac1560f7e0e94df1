// The structure of Example and SequenceExample messages, read as protobuf defines it.
#pragma once

#include <vector>

#include "formats/wire.h"
#include "runtime/buffer.h"

namespace plait {

// The values are Feature's field numbers.
enum class Kind : u8 { None = 0, Bytes = 1, Float = 2, Int = 3 };

const char* kind_name(Kind kind);

constexpr u32 kContextField = 1, kListsField = 2;

// One entry of a map from names to Features or FeatureLists.
struct Entry {
  Bytes key;
  // The value, or, if it came in several pieces that protobuf merges, the whole entry.
  Bytes value;
  bool pieces = false;
  // Set if the value is known to be four bytes of tags and lengths, and then one run of this kind.
  Kind short_kind = Kind::None;

  template <class Action>
  PLAIT_INLINE void each_piece(Action&& action) const {
    if (PLAIT_LIKELY(!pieces)) return action(value);
    wire::each(value, 2, action);
  }
};

// False for an entry with an unknown field, which protobuf leaves out of the map.
bool read_unusual_entry(Bytes message, Entry& entry);

// Passes over the next field of a map if it is an entry of the usual kind for a few values: one list with one run of
// them, and every length in one byte. All the tags and lengths then follow from two, and are checked at a stroke.
PLAIT_INLINE bool take_short_entry(wire::Reader& map, Entry& entry) {
  const u8* at = map.position();
  if (map.left() < 12) return false;
  u32 head = load<u32>(at);
  u64 size = head >> 8 & 255, key_size = head >> 24, run = size - key_size - 8;
  if ((head & 0x80ff80ff) != 0x000a000a || run > 127 || size + 2 > map.left()) return false;
  // The six bytes after the key, loaded with the two before them.
  u64 tail = load<u64>(at + key_size + 2) >> 16, kind = tail >> 19 & 3;
  if (tail != 0x000a02020412 + run * 0x010001000100 + (kind << 19) || !kind) return false;
  entry = {{at + 4, key_size}, {at + key_size + 6, run + 4}, false, Kind(kind)};
  return map.take(size + 2), true;
}

// Calls `action` on each entry of the context's or the feature lists' map. A later entry replaces an earlier
// one with the same key.
template <class Action>
PLAIT_INLINE void each_entry(Bytes record, u32 field, Action&& action) {
  wire::each(record, field, [&](Bytes whole) {
    auto read = [&](Bytes message) PLAIT_INLINE_LAMBDA {
      wire::Reader reader(message);
      if (PLAIT_LIKELY(message.size && message.data[0] == wire::tag(1, wire::kDelimited))) {
        reader.take(1);
        Bytes key = reader.delimited();
        if (PLAIT_LIKELY(reader.more() && *reader.position() == wire::tag(2, wire::kDelimited))) {
          reader.take(1);
          Bytes value = reader.delimited();
          if (PLAIT_LIKELY(!reader.more())) return action(Entry{key, value});
        }
      }
      if (Entry entry; read_unusual_entry(message, entry)) action(entry);
    };
    for (wire::Reader map(whole); map.more();) {
      if (Entry entry; take_short_entry(map, entry)) action(entry);
      else if (u32 tag = map.tag(); PLAIT_LIKELY(tag == wire::tag(1, wire::kDelimited))) read(map.delimited());
      else map.skip(tag);
    }
  });
}

// The values of one Feature: numbers as a packed field holds them, or strings. They point into the record,
// or for an unusual encoding into the reader.
struct Values {
  Kind kind = Kind::None;
  Bytes packed;
  const Bytes* strings = nullptr;
  size_t string_count = 0;

  size_t count() const;
};

// Reads Features one after another; a result lasts until the next call.
class FeatureReader {
 public:
  PLAIT_INLINE Values read(const Entry& entry) {
    if (entry.short_kind != Kind::None) return of_run(entry.short_kind, {entry.value.data + 4, entry.value.size - 4});
    // Nearly every Feature is one list holding one packed run or one string.
    if (PLAIT_LIKELY(!entry.pieces && entry.value.size >= 4)) {
      wire::Reader reader(entry.value);
      u8 first = *reader.take(1).data;
      if (PLAIT_LIKELY(first == 0x0a || first == 0x12 || first == 0x1a)) {
        u64 size = reader.varint();
        if (PLAIT_LIKELY(size && size == reader.left() && *reader.take(1).data == 0x0a)) {
          Bytes run = reader.delimited();
          if (PLAIT_LIKELY(!reader.more())) return of_run(Kind(first >> 3), run);
        }
      }
    }
    // Copied field by field, so that the usual result can stay in registers.
    Values found = read_unusual(entry);
    return {found.kind, {found.packed.data, found.packed.size}, found.strings, found.string_count};
  }

 private:
  PLAIT_INLINE Values of_run(Kind kind, Bytes run) {
    if (kind == Kind::Bytes) return single_ = run, Values{kind, {}, &single_, 1};
    if (kind == Kind::Float && run.size % 4) wire::malformed("a list of floats is cut short");
    return {kind, run};
  }
  Values read_unusual(const Entry& entry);
  void read_list(Kind kind, Bytes list);

  Bytes single_;
  std::vector<u8> numbers_;
  std::vector<Bytes> strings_;
};

constexpr u64 kHighBits = 0x8080808080808080;

// The number in the first `size` bytes, from 1 to 8, of a varint that was loaded as one word.
PLAIT_INLINE i64 varint_in_word(u64 word, size_t size) {
  word &= ~u64(0) >> (64 - 8 * size);
  word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
  word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
  return i64((word & 0x000000000fffffff) | (word & 0x0fffffff00000000) >> 4);
}

// Decodes packed varints into `out`, which has room for `room` of them, and returns how many there were in
// all. Bytes up to `readable`, which is at or past their end, may be loaded.
size_t decode_ints(Bytes packed, const u8* readable, i64* out, size_t room);

// Serialised Features, for writing.
std::string float_feature(Bytes floats);
std::string int_feature(const i64* values, size_t count);
std::string bytes_feature(const std::vector<Bytes>& values);
// Appends a map entry to a Features or FeatureLists message.
void put_entry(std::string& map, std::string_view key, std::string_view value);

}  // namespace plait
