#include "formats/wav.h"

#include <algorithm>

#include "runtime/vectors.h"

namespace plait {
namespace {

constexpr u32 kExtensible = 0xfffe;
constexpr size_t kMostChunks = 4096;
// Programs that write to a pipe cannot know a size, and put 0 or a number from here up.
constexpr u64 kUnknownSize = 0x7fff0000;

PLAIT_INLINE u64 number(const u8* at, size_t size, bool big) {
  u64 value = 0;
  for (size_t i = 0; i < size; i++) value |= u64(at[i]) << 8 * (big ? size - 1 - i : i);
  return value;
}

bool is_name(std::string_view text) {
  auto plain = [](char c) { return c == ' ' || c == '_' || (c >= '0' && c <= '9') || ((c | 32) >= 'a' && (c | 32) <= 'z'); };
  return text.size() >= 4 && std::all_of(text.begin(), text.begin() + 4, plain);
}

u32 width_of(u32 kind, u32 bits, u32 block, u32 channels) {
  u32 width = kind == WavLayout::kPcm && bits == 24 && block == 4 * channels ? 4 : (bits + 7) / 8;
  bool known = kind == WavLayout::kPcm ? width <= 4 || width == 8 : kind == WavLayout::kFloat ? width == 4 || width == 8
                                                                   : (kind == WavLayout::kALaw || kind == WavLayout::kMuLaw) && width == 1;
  return known && channels ? width : 0;
}

template <size_t Width, bool Big, bool Float>
PLAIT_INLINE float value_at(const u8* at) {
  using Word = std::conditional_t<Width == 8, u64, u32>;
  Word bits = Big || Width == 1 || Width == 3 ? Word(number(at, Width, Big)) : Width == 2 ? load<u16>(at) : load<Word>(at);
  if (Float) return float(load<std::conditional_t<Width == 8, double, float>>(reinterpret_cast<const u8*>(&bits)));
  // Bytes alone are unsigned.
  return float(std::make_signed_t<Word>((Width == 1 ? bits ^ 0x80 : bits) << 8 * (sizeof(Word) - Width))) * (Width == 8 ? 0x1p-63f : 0x1p-31f);
}

template <size_t Width, bool Big, bool Float>
void convert(const u8* from, size_t count, size_t averaged, float* to) {
  vectorised([=] {
    auto at = [=](size_t i) { return value_at<Width, Big, Float>(from + i * Width); };
    if (averaged == 1) for (size_t i = 0; i < count; i++) to[i] = at(i);
    else if (averaged == 2) for (size_t i = 0; i < count; i++) to[i] = at(2 * i) * 0.5f + at(2 * i + 1) * 0.5f;
    else for (size_t i = 0; i < count; i++) {
      float sum = 0;
      for (size_t channel = 0; channel < averaged; channel++) sum += at(i * averaged + channel) * (1 / float(averaged));
      to[i] = sum;
    }
  });
}

template <bool Big>
auto converter(const WavLayout& layout) {
  u32 width = layout.width;
  if (layout.kind == WavLayout::kFloat) return width == 4 ? convert<4, Big, true> : convert<8, Big, true>;
  return width == 1 ? convert<1, false, false> : width == 2 ? convert<2, Big, false> : width == 3 ? convert<3, Big, false>
       : width == 4 ? convert<4, Big, false> : convert<8, Big, false>;
}

}  // namespace

std::optional<WavLayout> find_wav(const Peek& peek, u64 size) {
  u64 origin = 0;
  Bytes head = peek(0, 12);
  if (head.size == 12 && head.text().substr(0, 3) == "ID3") {
    for (size_t i = 6; i < 10; i++) origin = (origin << 7) + head.data[i];
    head = peek(origin += 10, 12);
  }
  if (head.size < 12 || head.text().substr(8) != "WAVE") return {};
  bool big = head.text().substr(0, 4) == "RIFX";
  if (!big && head.text().substr(0, 4) != "RIFF") return {};
  u64 stated_size = origin + 8 + number(head.data + 4, 4, big), start = 0, length = 0, at = origin + 12;
  std::string form;
  for (size_t chunks = 0; form.empty() || !start; chunks++) {
    Bytes chunk = peek(at, 8);
    if (chunk.size < 8 || chunks == kMostChunks) return {};
    u64 stated = number(chunk.data + 4, 4, big);
    if (!start && chunk.text().substr(0, 4) == "data") start = at + 8, length = stated;
    else if (form.empty() && chunk.text().substr(0, 4) == "fmt ") form = peek(at + 8, std::min<u64>(stated, 40)).text();
    at += 8 + stated;
    // A chunk of odd length should be padded, but is not always.
    if (stated % 2 && (form.empty() || !start) && !is_name(peek(at, 4).text())) at++;
  }
  if (form.size() < 16) return {};
  auto field = [&](size_t offset, size_t bytes) { return offset + bytes > form.size() ? 0 : u32(number(bytes_of(form).data + offset, bytes, big)); };
  u32 kind = field(0, 2) == kExtensible ? field(24, 4) : field(0, 2), channels = field(2, 2), block = field(12, 2);
  // Cool Edit marks its floats by the two bytes after the format.
  bool cool_edit = kind == WavLayout::kPcm && form.substr(16) == std::string_view("\2\0\1\0", 4);
  WavLayout layout{kind, channels, field(4, 4), block, cool_edit ? 0 : width_of(kind, field(14, 2), block, channels), big, start, length, false};
  if (!layout.width) return layout;
  u64 there = size - std::min(start, size);
  if (!length) {
    Bytes after = peek(start, 8);
    bool empty = after.size == 8 && is_name(after.text()) && number(after.data + 4, 4, big) + 8 <= there;
    layout.length = empty ? 0 : there;
  } else if (length >= kUnknownSize) {
    layout.length = length < UINT32_MAX && length <= there ? length : there;
  } else if (length > there) {
    // Some writers count the header among the samples, and still state the file's own length rightly.
    layout.cut = stated_size != size || length > size;
    if (layout.cut) return layout;
    layout.length = there;
  }
  layout.length -= layout.length % layout.sample_bytes();
  return layout;
}

void wav_samples(const WavLayout& layout, const u8* from, size_t count, bool mono, float* to) {
  (layout.big_endian ? converter<true>(layout) : converter<false>(layout))(from, mono ? count : count * layout.channels, mono ? layout.channels : 1, to);
}

}  // namespace plait
