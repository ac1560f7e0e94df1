#include "formats/keys.h"

namespace plait {
namespace {

u64 hash(Bytes key) {
  u64 state = key.size;
  auto absorb = [&](u64 word) {
    state = (state ^ word) * 0x9e3779b97f4a7c15;
    state ^= state >> 32;
  };
  if (key.size >= 8) {
    for (size_t at = 0; at + 8 < key.size; at += 8) absorb(load<u64>(key.data + at));
    absorb(load<u64>(key.end() - 8));
  } else {
    u64 word = 0;
    for (size_t at = 0; at < key.size; at++) word = word << 8 | key.data[at];
    absorb(word << 3);
  }
  return state * 0x9e3779b97f4a7c15 >> 32;
}

}  // namespace

u32 KeyTable::add(std::string_view key) {
  u32 number = find(bytes_of(key));
  if (number != kMissing) return number;
  number = u32(keys_.size());
  keys_.emplace_back(key), shorts_complete_ = false;
  if (4 * keys_.size() > slots_.size()) {
    slots_.assign(2 * slots_.size(), kMissing);
    for (u32 earlier = 0; earlier < number; earlier++) insert(earlier);
  }
  insert(number);
  return number;
}

// Tries some factors for one under which no two share a place. Failing that, those that lose theirs are found slowly.
void KeyTable::settle() {
  for (short_shift_ = 60; short_shift_ > 50 && 8 * keys_.size() > u64(1) << (64 - short_shift_);) short_shift_--;
  short_factor_ = 1, shorts_complete_ = false;
  for (size_t tries = keys_.size() < 128 ? 256 : 1; tries-- && !shorts_complete_;) {
    shorts_.assign(size_t(1) << (64 - short_shift_), {});
    short_factor_ *= 0x9e3779b97f4a7c15, shorts_complete_ = true;
    for (u32 number = 0; number < keys_.size(); number++) {
      if (keys_[number].size() >= 8) continue;
      u64 word = u64(keys_[number].size() + 1) << 56;
      std::memcpy(&word, keys_[number].data(), keys_[number].size());
      Short& place = shorts_[word * short_factor_ >> short_shift_];
      shorts_complete_ &= !place.word;
      place = {word, number};
    }
  }
}

void KeyTable::insert(u32 number) {
  size_t mask = slots_.size() - 1, slot = hash(bytes_of(keys_[number])) & mask;
  while (slots_[slot] != kMissing) slot = (slot + 1) & mask;
  slots_[slot] = number;
}

u32 KeyTable::find(Bytes key) const {
  size_t mask = slots_.size() - 1, slot = hash(key) & mask;
  while (slots_[slot] != kMissing && !matches(slots_[slot], key)) slot = (slot + 1) & mask;
  return slots_[slot];
}

}  // namespace plait
