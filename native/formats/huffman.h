// The entropy decoder of a sequential JPEG, which is most of the time that one takes. libjpeg-turbo's has a branch or
// two for each coefficient that no processor can predict, and this has one for each block. It handles only what is
// flawless, and leaves the rest to the library.
#pragma once

#include "runtime/buffer.h"

namespace plait {

// A Huffman table as a JPEG states it: how many codes have each length from 1 to 16, and then their symbols.
struct HuffmanTable {
  u8 counts[17], symbols[256];
};

// Decodes one scan, a *unit* at a time: the few blocks that cover one patch of the picture.
class ScanDecoder {
 public:
  static constexpr size_t kMostBlocks = 10, kMostComponents = 4;

  // The scan starts the data. It has a restart marker after every `interval` units, unless that is 0.
  ScanDecoder(Bytes data, unsigned interval);

  // Adds the next block of a unit. The tables must outlive this. False if one is invalid, or there are too many blocks.
  bool add_block(size_t component, const HuffmanTable& dc, const HuffmanTable& ac);

  // Writes the next unit into blocks of 64 zeros, in their natural order, or with null passes over it. False if the
  // data is flawed, after which the decoder must not be used again.
  bool decode(std::int16_t* const* blocks);

 private:
  static constexpr unsigned kQuickBits = 11;

  // What a code and the first bit of its value stand for. From the lowest byte up: how many bits the two take, how far
  // on in the block the value lies, and in two bytes what turns those bits into the value when it is added to them.
  using Meaning = u32;

  struct Codes {
    bool build(const HuffmanTable& table, bool dc);
    // For the long codes that `quick` leaves out. If the bits are no code, it gives what `quick` has for those.
    Meaning find_slowly(u64 bits) const;

    const HuffmanTable* table;
    bool dc;
    Meaning quick[1 << kQuickBits];  // by the next bits
    u32 ends[17];                    // of the codes of each length, each filled up to 16 bits
    int shifts[17];                  // from a code of each length to the number of its symbol
  };

  struct Block {
    size_t component;
    const Codes *dc, *ac;
  };

  const Codes* codes_for(const HuffmanTable& table, bool dc);
  bool begin_interval();
  template <bool Keep>
  PLAIT_INLINE bool decode_unit(std::int16_t* const* blocks);

  Bytes rest_;
  const unsigned interval_;
  size_t left_ = 0, intervals_ = 0;  // units of this interval, and the intervals begun
  Buffer plain_, codes_;             // the interval without its stuffing, and the `Codes`
  size_t at_ = 0, end_ = 0;          // in bits
  u16 previous_[kMostComponents] = {};
  Block blocks_[kMostBlocks];
  size_t block_count_ = 0, code_count_ = 0;
};

}  // namespace plait
