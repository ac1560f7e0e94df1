#include "formats/example.h"

#include <algorithm>

namespace plait {
namespace {

PLAIT_INLINE int lowest_bit(u64 word) {
#ifdef __GNUC__
  return __builtin_ctzll(word);
#else
  int bit = 0;
  while (!(word >> bit & 1)) bit++;
  return bit;
#endif
}

std::string packed_feature(Kind kind, std::string_view packed) {
  std::string out;
  out.reserve(packed.size() + 24);
  wire::put_header(out, u32(kind), packed.empty() ? 0 : wire::delimited_size(packed.size()));
  if (!packed.empty()) wire::put_delimited(out, 1, packed);
  return out;
}

}  // namespace

const char* kind_name(Kind kind) {
  return kind == Kind::Bytes ? "bytes" : kind == Kind::Float ? "float32" : kind == Kind::Int ? "int64" : "no";
}

bool read_unusual_entry(Bytes message, Entry& entry) {
  entry = {{}, message, true};
  bool known = true;
  for (wire::Reader reader(message); reader.more();) {
    u32 tag = reader.tag();
    if (tag == wire::tag(1, wire::kDelimited)) {
      entry.key = reader.delimited();
    } else {
      known &= tag == wire::tag(2, wire::kDelimited);
      reader.skip(tag);
    }
  }
  return known;
}

size_t Values::count() const {
  if (kind == Kind::Float) return packed.size / 4;
  if (kind == Kind::Int) return decode_ints(packed, packed.end(), nullptr, 0);
  return string_count;
}

Values FeatureReader::read_unusual(const Entry& entry) {
  Kind kind = Kind::None;
  numbers_.clear();
  strings_.clear();
  entry.each_piece([&](Bytes feature) {
    for (wire::Reader reader(feature); reader.more();) {
      u32 tag = reader.tag();
      if ((tag & 7) != wire::kDelimited || tag >> 3 > 3) {
        reader.skip(tag);
        continue;
      }
      // The kinds are a oneof: the same kind again is merged, and another replaces it.
      if (Kind(tag >> 3) != kind) numbers_.clear(), strings_.clear();
      kind = Kind(tag >> 3);
      read_list(kind, reader.delimited());
    }
  });
  return {kind, {numbers_.data(), numbers_.size()}, strings_.data(), strings_.size()};
}

void FeatureReader::read_list(Kind kind, Bytes list) {
  for (wire::Reader reader(list); reader.more();) {
    u32 tag = reader.tag();
    Bytes run;
    if (tag == wire::tag(1, wire::kDelimited)) {
      run = reader.delimited();
      if (kind == Kind::Bytes) {
        strings_.push_back(run);
        continue;
      }
      if (kind == Kind::Float ? run.size % 4 : run.size && run.end()[-1] >= 128) wire::malformed("a list of numbers is cut short");
    } else {
      run.data = reader.position();
      reader.skip(tag);
      if (kind == Kind::Bytes || tag != wire::tag(1, kind == Kind::Float ? wire::kFixed32 : wire::kVarint)) continue;
      run.size = size_t(reader.position() - run.data);
    }
    numbers_.insert(numbers_.end(), run.data, run.end());
  }
}

size_t decode_ints(Bytes packed, const u8* readable, i64* out, size_t room) {
  const u8 *at = packed.data, *end = packed.end();
  size_t count = 0;
  auto keep = [&](i64 value) {
    if (count < room) out[count] = value;
    count++;
  };
  // Where numbers end is found for up to 64 bytes at once, so that no number waits for the length of the one before.
  while (at < end && readable - at >= 16) {
    size_t span = std::min<size_t>({64, size_t(end - at), size_t(readable - at - 8) / 8 * 8}), start = 0;
    u64 stops = 0;
    for (size_t word = 0; word < span; word += 8) stops |= ((~load<u64>(at + word) & kHighBits) * 0x0002040810204081 >> 56) << word;
    for (stops &= ~u64(0) >> (64 - span); stops; stops &= stops - 1) {
      size_t stop = size_t(lowest_bit(stops)) + 1, size = stop - start;
      keep(PLAIT_LIKELY(size <= 8) ? varint_in_word(load<u64>(at + start), size) : i64(wire::Reader({at + start, size}).varint()));
      start = stop;
    }
    if (!start) break;
    at += start;
  }
  for (wire::Reader reader({at, size_t(end - at)}); reader.more();) keep(i64(reader.varint()));
  return count;
}

std::string float_feature(Bytes floats) { return packed_feature(Kind::Float, floats.text()); }

std::string int_feature(const i64* values, size_t count) {
  std::string packed;
  for (size_t i = 0; i < count; i++) wire::put_varint(packed, u64(values[i]));
  return packed_feature(Kind::Int, packed);
}

std::string bytes_feature(const std::vector<Bytes>& values) {
  size_t size = 0;
  for (Bytes value : values) size += wire::delimited_size(value.size);
  std::string out;
  out.reserve(wire::delimited_size(size));
  wire::put_header(out, u32(Kind::Bytes), size);
  for (Bytes value : values) wire::put_delimited(out, 1, value.text());
  return out;
}

void put_entry(std::string& map, std::string_view key, std::string_view value) {
  wire::put_header(map, 1, wire::delimited_size(key.size()) + wire::delimited_size(value.size()));
  wire::put_delimited(map, 1, key);
  wire::put_delimited(map, 2, value);
}

}  // namespace plait
