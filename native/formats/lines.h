// Finding the lines of some text.
#pragma once

#include <vector>

#include "storage/spans.h"

namespace plait {

// The lines of the joined pieces, up to the last byte that ends one. They lose that byte, and any carriage return.
// They are numbered from `first`, and start at `offset` of the file called `name`.
Spans split_lines(std::string name, u64 offset, const std::vector<Bytes>& pieces, u8 end, i64 first);

}  // namespace plait
