#include "kernels/pad.h"

#include "runtime/copy.h"

namespace plait {

Padder::Padder(std::vector<i64> shape, std::string fill)
    : shape_(std::move(shape)), strides_(shape_.size() + 1, fill.size()), fill_(std::move(fill)) {
  for (size_t axis = shape_.size(); axis--;) strides_[axis] = strides_[axis + 1] * size_t(shape_[axis]);
  uniform_ = fill_.find_first_not_of(fill_[0]) == fill_.npos;
}

void Padder::pad(const u8* from, const i64* shape, u8* to) const {
  // Past the last axis that is short, the two layouts agree and one copy serves.
  size_t agreeing = shape_.size();
  while (agreeing && shape[agreeing - 1] == shape_[agreeing - 1]) agreeing--;
  if (agreeing) pad_axis(from, shape, 0, agreeing - 1, to);
  else copy_row(to, from, row_bytes());
}

const u8* Padder::pad_axis(const u8* from, const i64* shape, size_t axis, size_t last, u8* to) const {
  size_t step = strides_[axis + 1], used = size_t(shape[axis]) * step;
  if (axis == last) {
    copy_row(to, from, used);
    from += used;
  } else {
    for (size_t at = 0; at < used; at += step) from = pad_axis(from, shape, axis + 1, last, to + at);
  }
  fill(to + used, strides_[axis] - used);
  return from;
}

void Padder::fill(u8* to, size_t size) const {
  if (!size) return;
  if (uniform_) return void(std::memset(to, fill_[0], size));
  std::memcpy(to, fill_.data(), fill_.size());
  repeat_start(to, fill_.size(), size);
}

}  // namespace plait
