// Finding a record's keys among those that a plan knows.
#pragma once

#include <vector>

#include "runtime/base.h"

namespace plait {

// Numbers keys in the order that they are added, and finds them quickly.
class KeyTable {
 public:
  static constexpr u32 kMissing = UINT32_MAX;

  u32 add(std::string_view key);
  u32 find(Bytes key) const;
  // The same for a key of at most 7 bytes, where 8 can be read. It has no branch that depends on which key it is.
  PLAIT_INLINE u32 find_short(Bytes key) const {
    u64 word = (load<u64>(key.data) & ((u64(1) << 8 * key.size) - 1)) | u64(key.size + 1) << 56;
    const Short& known = shorts_[word * short_factor_ >> short_shift_];
    return PLAIT_LIKELY(known.word == word) ? known.number : shorts_complete_ ? kMissing : find(key);
  }
  // Prepares `find_short`, once all keys are added.
  void settle();
  size_t size() const { return keys_.size(); }
  const std::string& key(u32 number) const { return keys_[number]; }

  PLAIT_INLINE bool matches(u32 number, Bytes key) const {
    const std::string& ours = keys_[number];
    if (ours.size() != key.size) return false;
    auto* text = reinterpret_cast<const u8*>(ours.data());
    size_t n = key.size;
    if (n < 4) return !n || ((text[0] == key.data[0]) & (text[n / 2] == key.data[n / 2]) & (text[n - 1] == key.data[n - 1]));
    if (n <= 8) return !((load<u32>(text) ^ load<u32>(key.data)) | (load<u32>(text + n - 4) ^ load<u32>(key.data + n - 4)));
    return !std::memcmp(text, key.data, n);
  }

 private:
  struct Short {
    u64 word = 0;
    u32 number = kMissing;
  };

  void insert(u32 number);

  std::vector<Short> shorts_ = std::vector<Short>(2);
  u64 short_factor_ = 0, short_shift_ = 63;
  bool shorts_complete_ = false;
  std::vector<std::string> keys_;
  std::vector<u32> slots_ = std::vector<u32>(8, kMissing);
};

// Finds keys in a table. For a long one, it first tries the one that followed the previous long key in the last record.
class KeyFinder {
 public:
  explicit KeyFinder(const KeyTable& table) : table_(table), following_(table.size() + 1, 0), last_(u32(table.size())) {}

  // Bytes up to `readable` may be loaded.
  PLAIT_INLINE u32 find(Bytes key, const u8* readable) {
    if (key.size < 8 && key.data && readable - key.data >= 8) return table_.find_short(key);
    if (following_.size() == 1) return KeyTable::kMissing;
    u32& guess = following_[last_];
    if (PLAIT_LIKELY(table_.matches(guess, key))) return last_ = guess;
    u32 found = table_.find(key);
    if (found != KeyTable::kMissing) last_ = guess = found;
    return found;
  }

 private:
  const KeyTable& table_;
  std::vector<u32> following_;
  u32 last_;
};

}  // namespace plait
