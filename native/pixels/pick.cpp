#include "pixels/pick.h"

#include <algorithm>

#include "runtime/copy.h"

namespace plait {

i64 padded_place(i64 place, i64 length, Padding padding) {
  if (place >= 0 && place < length) return place;
  if (padding == Padding::Constant || !length) return -1;
  if (padding == Padding::Edge || length == 1) return std::clamp<i64>(place, 0, length - 1);
  i64 repeats_edge = padding == Padding::Symmetric, period = 2 * (length - 1 + repeats_edge);
  place = (place % period + period) % period;
  return place < length ? place : period - repeats_edge - place;
}

void repeat_pixel(const u8* pixel, size_t pixel_bytes, size_t count, u8* to) {
  size_t size = count * pixel_bytes;
  if (!size) return;
  if (std::equal(pixel + 1, pixel + pixel_bytes, pixel)) return void(std::memset(to, *pixel, size));
  std::memcpy(to, pixel, pixel_bytes);
  repeat_start(to, pixel_bytes, size);
}

void pick(const Region& from, const Picks& rows, const Picks& columns, size_t pixel_bytes, const u8* fill, u8* to) {
  auto picked = [](i64 place) { return place >= 0; };
  size_t width = columns.size(), row_bytes = width * pixel_bytes;
  const i64 *first = std::find_if(columns.data(), columns.data() + width, picked), *last = std::find_if_not(first, columns.data() + width, picked);
  size_t before = size_t(first - columns.data()), count = size_t(last - first);
  bool in_order = std::adjacent_find(first, last, [](i64 a, i64 b) { return b != a + 1; }) == last;
  for (size_t y = 0; y < rows.size(); y++, to += row_bytes) {
    if (rows[y] < 0 || !count) {
      repeat_pixel(fill, pixel_bytes, width, to);
    } else if (y && rows[y] == rows[y - 1]) {
      std::memcpy(to, to - row_bytes, row_bytes);
    } else {
      const u8* row = from.data + size_t(rows[y]) * from.stride;
      u8* out = to + before * pixel_bytes;
      repeat_pixel(fill, pixel_bytes, before, to);
      repeat_pixel(fill, pixel_bytes, width - before - count, out + count * pixel_bytes);
      if (in_order) std::memcpy(out, row + size_t(*first) * pixel_bytes, count * pixel_bytes);
      else as_pixel_size(pixel_bytes, [=](auto size) {
        for (size_t x = 0; x < count; x++) std::memcpy(out + x * size, row + size_t(first[x]) * size, size);
      });
    }
  }
}

}  // namespace plait
