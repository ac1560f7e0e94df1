#include "formats/lines.h"

#include <algorithm>

namespace plait {

Spans split_lines(std::string name, u64 offset, const std::vector<Bytes>& pieces, u8 end, i64 first) {
  SegmentPtr segment = memory_segment(std::move(name), offset, pieces);
  // Nothing else has seen the segment yet.
  u8 *const text = const_cast<u8*>(segment->data), *const stop = text + (segment->end - offset);
  const bool returns = end != '\r' && std::memchr(text, '\r', size_t(stop - text));
  Spans lines;
  for (u8 *line = text, *last; (last = static_cast<u8*>(std::memchr(line, end, size_t(stop - line)))); line = last + 1) {
    u8* dropped = returns ? static_cast<u8*>(std::memchr(line, '\r', size_t(last - line))) : nullptr;
    u8* kept = dropped ? std::remove(dropped, last, '\r') : last;
    lines.add(segment, {segment.get(), nullptr, offset + u64(line - text), offset + u64(kept - text), first++});
  }
  return lines;
}

}  // namespace plait
