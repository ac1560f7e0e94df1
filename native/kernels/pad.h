// Copies an array into the corner of a larger one and fills the rest.
#pragma once

#include <vector>

#include "runtime/base.h"

namespace plait {

class Padder {
 public:
  // `shape` is that of one padded row, and `fill` is one item.
  Padder(std::vector<i64> shape, std::string fill);

  size_t row_bytes() const { return strides_[0]; }
  // `from` is contiguous and of the same rank, and no axis of it is longer than the padded row's.
  void pad(const u8* from, const i64* shape, u8* to) const;

 private:
  const u8* pad_axis(const u8* from, const i64* shape, size_t axis, size_t last, u8* to) const;
  void fill(u8* to, size_t size) const;

  std::vector<i64> shape_;
  std::vector<size_t> strides_;  // strides_[k] is the size of everything from axis k on
  std::string fill_;
  bool uniform_;
};

}  // namespace plait
