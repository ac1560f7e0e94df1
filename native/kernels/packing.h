// Fitting documents into rows of one length, and writing those rows.
#pragma once

#include <vector>

#include "runtime/base.h"

namespace plait {

using i32 = std::int32_t;

// What `fit_documents` says of each place in its order.
enum Placed : u8 { kLeftOut, kOpensRow, kFollows };

// Best fit, longest first; docs/reference/formulas.md has the rule, which is frozen. Each of the `count` sizes is from
// 0, which leaves the document out, to `length`. `order` gets the documents' numbers, row by row.
void fit_documents(const i32* sizes, u32 count, i32 length, u32* order, u8* placed);

// One leaf of a batch of packed rows.
struct PackedLeaf {
  u8* out;
  std::string pad;  // one number
  size_t step;      // the bytes of one position, a multiple of the pad's
  bool pads_starts;
};

struct PackedRows {
  size_t length;
  std::vector<PackedLeaf> leaves;
  i32 *segment_ids, *position_ids;
  // Row `r` has the segments from bounds[r] to bounds[r + 1]. None is empty, and together they fit the length.
  std::vector<size_t> bounds, sizes;
  std::vector<const u8*> values;  // for each segment, those of each leaf

  void write(size_t begin, size_t end) const;
};

}  // namespace plait
