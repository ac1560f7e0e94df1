#include "formats/huffman.h"

#include <algorithm>

#include "runtime/vectors.h"

namespace plait {
namespace {

// One unit cannot take more than this, so whether it has passed the data's end is checked only afterwards.
constexpr size_t kSlack = ScanDecoder::kMostBlocks * 64 * 4 + 16;
constexpr size_t kMostCodes = 8;
// The step that ends a block, and the meaning of bits that must be looked at more closely.
constexpr u32 kEndOfBlock = 64, kSlow = 128 << 8;
// A word has 57 bits or more, which is enough for two quick codes with their values, and to look up a third.
constexpr u32 kMostQuickBits = 23;

// Where each coefficient lies in its block. A run may pass the end, where the library takes it for the last.
struct Zigzag {
  constexpr Zigzag() {
    size_t count = 0;
    for (int sum = 0; sum < 15; sum++) {
      for (int step = 0; step <= sum; step++) {
        int row = sum % 2 ? step : sum - step, column = sum - row;
        if (row < 8 && column < 8) places[count++] = u8(8 * row + column);
      }
    }
    while (count < sizeof places) places[count++] = 63;
  }

  u8 places[80] = {};
};
constexpr Zigzag kZigzag;

// See `Meaning`. JPEG stores a negative value as value + 2^size - 1, which starts with a 0. The addend undoes that, and
// takes away the code, which lies above the value's bits.
constexpr u32 meaning_of(u32 code, u32 length, u8 symbol, bool dc, bool negative) {
  u32 size = symbol & 15, run = symbol >> 4, step = dc || size || run == 15 ? run + 1 : kEndOfBlock;
  return (length + size) | step << 8 | (0 - (code << size) - (negative ? (1 << size) - 1 : 0)) << 16;
}

PLAIT_INLINE u32 step_of(u32 meaning) { return meaning >> 8 & 255; }
PLAIT_INLINE u16 value_of(u32 meaning, u64 bits) { return u16((bits >> ((0 - meaning) & 63)) + (meaning >> 16)); }

PLAIT_INLINE u64 big_endian_word(const u8* at) {
#ifdef __GNUC__
  return __builtin_bswap64(load<u64>(at));
#else
  return _byteswap_uint64(load<u64>(at));
#endif
}

}  // namespace

bool ScanDecoder::Codes::build(const HuffmanTable& stated, bool for_dc) {
  table = &stated, dc = for_dc;
  u32 code = 0, number = 0;
  Meaning* next = quick;
  for (u32 length = 1; length <= 16; length++, code *= 2) {
    u32 count = stated.counts[length];
    if (number + count > 256 || code + count > u32(1) << length) return false;
    shifts[length] = int(number) - int(code);
    for (u32 last = number + count; number < last; number++, code++) {
      u8 symbol = stated.symbols[number];
      if (dc && symbol > 15) return false;
      if (length >= kQuickBits) continue;
      for (bool negative : {true, false}) {
        Meaning meaning = meaning_of(code, length, symbol, dc, negative);
        next = std::fill_n(next, 1 << (kQuickBits - length - 1), u8(meaning) <= kMostQuickBits ? meaning : kSlow);
      }
    }
    ends[length] = code << (16 - length);
  }
  std::fill(next, std::end(quick), kSlow);
  return true;
}

ScanDecoder::Meaning ScanDecoder::Codes::find_slowly(u64 bits) const {
  u32 top = u32(bits >> 48), length = 1;
  for (u32 shorter = 1; shorter <= 16; shorter++) length += top >= ends[shorter];
  if (length > 16) return kSlow;
  u32 code = top >> (16 - length);
  return meaning_of(code, length, table->symbols[int(code) + shifts[length]], dc, !(bits << length >> 63));
}

ScanDecoder::ScanDecoder(Bytes data, unsigned interval) : rest_(data), interval_(interval), plain_(data.size + kSlack), codes_(kMostCodes * sizeof(Codes)) {}

const ScanDecoder::Codes* ScanDecoder::codes_for(const HuffmanTable& table, bool dc) {
  Codes *first = reinterpret_cast<Codes*>(codes_.data()), *last = first + code_count_;
  Codes* found = std::find_if(first, last, [&](const Codes& codes) { return codes.table == &table && codes.dc == dc; });
  if (found != last) return found;
  bool built = false;
  if (code_count_ < kMostCodes) vectorised([&] { built = last->build(table, dc); });
  return built ? code_count_++, last : nullptr;
}

bool ScanDecoder::add_block(size_t component, const HuffmanTable& dc, const HuffmanTable& ac) {
  Block block{component, codes_for(dc, true), codes_for(ac, false)};
  if (block_count_ == kMostBlocks || component >= kMostComponents || !block.dc || !block.ac) return false;
  return blocks_[block_count_++] = block, true;
}

// Copies the data up to the next marker, less the zero that follows each 0xff.
bool ScanDecoder::begin_interval() {
  const u8 *from = rest_.data, *end = rest_.end();
  if (intervals_) {
    if (end_ - at_ >= 8 || rest_.size < 2 || from[1] != 0xd0 + (intervals_ - 1) % 8) return false;
    from += 2;
  }
  u8* to = plain_.data();
  for (;;) {
    auto* mark = static_cast<const u8*>(std::memchr(from, 0xff, size_t(end - from)));
    if (!mark || mark + 1 == end) return false;
    to = std::copy(from, mark, to), from = mark;
    if (mark[1]) break;
    *to++ = 0xff, from += 2;
  }
  store<u64>(to, 0);
  rest_ = {from, size_t(end - from)};
  at_ = 0, end_ = 8 * size_t(to - plain_.data());
  intervals_++, left_ = interval_ ? interval_ : SIZE_MAX;
  std::fill_n(previous_, kMostComponents, 0);
  return true;
}

template <bool Keep>
PLAIT_INLINE bool ScanDecoder::decode_unit(std::int16_t* const* blocks) {
  const u8* const data = plain_.data();
  size_t at = at_;
  auto word = [&]() PLAIT_INLINE_LAMBDA { return big_endian_word(data + at / 8) << at % 8; };
  for (size_t number = 0; number < block_count_; number++) {
    const Block& block = blocks_[number];
    const Codes* const ac = block.ac;
    std::int16_t* const out = Keep ? blocks[number] : nullptr;
    u64 bits = word();
    Meaning meaning = block.dc->quick[bits >> (64 - kQuickBits)];
    if (!PLAIT_LIKELY(meaning != kSlow) && (meaning = block.dc->find_slowly(bits)) == kSlow) return false;
    previous_[block.component] += value_of(meaning, bits);
    if (Keep) out[0] = std::int16_t(previous_[block.component]);
    u32 place = 0;
    // Passes the code that has been dealt with, and looks up the next. False if that needs more than a plain store.
    auto next = [&](bool reload) PLAIT_INLINE_LAMBDA {
      bits <<= meaning & 63, at += u8(meaning);
      meaning = ac->quick[bits >> (64 - kQuickBits)];
      if (reload) bits = word();
      return (place += step_of(meaning)) < 63;
    };
    auto keep = [&]() PLAIT_INLINE_LAMBDA {
      if (Keep) out[kZigzag.places[place]] = std::int16_t(value_of(meaning, bits));
    };
    for (;;) {
      while (PLAIT_LIKELY(next(true)) && (keep(), PLAIT_LIKELY(next(false)))) keep();
      if (!PLAIT_LIKELY(meaning != kSlow)) {
        if ((meaning = ac->find_slowly(bits = word())) == kSlow) return false;
        place += step_of(meaning) - step_of(kSlow);
      }
      if (step_of(meaning) == kEndOfBlock) break;
      if (keep(); place >= 63) break;
    }
    at += u8(meaning);
  }
  return (at_ = at) <= end_;
}

bool ScanDecoder::decode(std::int16_t* const* blocks) {
  if (!left_ && !begin_interval()) return false;
  left_--;
  bool sound = false;
  vectorised([this, blocks, &sound] { sound = blocks ? decode_unit<true>(blocks) : decode_unit<false>(blocks); });
  return sound;
}

}  // namespace plait
