#include "formats/tensor.h"

#include <algorithm>

namespace plait {
namespace {

using std::to_string;
using namespace wire;

constexpr u32 kDtypeField = 1, kShapeField = 2, kContentField = 4, kStringField = 8, kBool = 10;

constexpr TensorType kTypes[] = {
    {1, "float32", 4, 5, kFixed32},  {2, "float64", 8, 6, kFixed64},   {3, "int32", 4, 7, kVarint},
    {4, "uint8", 1, 7, kVarint},     {5, "int16", 2, 7, kVarint},      {6, "int8", 1, 7, kVarint},
    {7, "bytes", 0, 8, kDelimited},  {8, "complex64", 8, 9, kFixed32}, {9, "int64", 8, 10, kVarint},
    {10, "bool", 1, 11, kVarint},    {14, "bfloat16", 2, 13, kVarint}, {17, "uint16", 2, 7, kVarint},
    {18, "complex128", 16, 12, kFixed64}, {19, "float16", 2, 13, kVarint}, {22, "uint32", 4, 16, kVarint},
    {23, "uint64", 8, 17, kVarint},
};

// Messages go on from "is", as those of wire.h do.
[[noreturn]] void refuse(const std::string& reason) { throw DataError(DataError::Parse, reason); }

// The bytes that one listed number gives: a complex value is listed as two.
size_t part_size(const TensorType& type) { return type.encoding == kVarint ? type.size : type.encoding == kFixed32 ? 4 : 8; }

}  // namespace

const TensorType* tensor_type(u64 number) {
  for (const TensorType& type : kTypes) {
    if (type.number == number) return &type;
  }
  return nullptr;
}

std::string shape_text(const std::vector<i64>& shape) {
  std::string text;
  for (i64 axis : shape) text += (text.empty() ? "" : ", ") + (axis < 0 ? "None" : to_string(axis));
  return "(" + text + (shape.size() == 1 ? ",)" : ")");
}

template <class Action>
void Tensor::each_listed_number(Action&& action) const {
  auto next = [&](Reader& reader) -> u64 {
    if (type_->encoding == kVarint) return reader.varint();
    return type_->encoding == kFixed32 ? load<u32>(reader.take(4).data) : load<u64>(reader.take(8).data);
  };
  for (Reader reader(message_); reader.more();) {
    u32 read = reader.tag();
    if (read == tag(type_->field, kDelimited)) {
      for (Reader packed(reader.delimited()); packed.more();) action(next(packed));
    } else if (read == tag(type_->field, type_->encoding)) {
      action(next(reader));
    } else {
      reader.skip(read);
    }
  }
}

Tensor::Tensor(Bytes message) : message_(message) {
  u32 number = 0;
  for (Reader reader(message); reader.more();) {
    u32 read = reader.tag();
    if (read == tag(kDtypeField, kVarint)) number = u32(reader.varint());
    else if (read == tag(kShapeField, kDelimited)) read_shape(reader.delimited());
    else if (read == tag(kContentField, kDelimited)) content_ = reader.delimited();
    else reader.skip(read);
  }
  type_ = tensor_type(number);
  if (!number) refuse("not a serialized tensor: it has no dtype");
  if (!type_) refuse("a tensor of TensorFlow's dtype number " + to_string(number) + ", which NumPy does not have");
  u64 product = 1;
  for (i64 axis : shape_) {
    if (u64(axis) > kMaxTensorValues || (product *= std::max<u64>(u64(axis), 1)) > kMaxTensorValues) {
      refuse("a tensor of shape " + shape_text(shape_) + ", past the limit of 2**31 values");
    }
    count_ *= size_t(axis);
  }
  content_.size ? check_content() : check_listed();
}

void Tensor::read_shape(Bytes message) {
  for (Reader reader(message); reader.more();) {
    u32 read = reader.tag();
    if (read == tag(3, kVarint)) {
      if (reader.varint()) refuse("a tensor of unknown rank");
    } else if (read == tag(2, kDelimited)) {
      i64 size = 0;
      for (Reader axis(reader.delimited()); axis.more();) {
        u32 inner = axis.tag();
        inner == tag(1, kVarint) ? void(size = i64(axis.varint())) : axis.skip(inner);
      }
      if (size < 0) refuse("a tensor with an axis of negative length");
      if (shape_.size() == kMaxTensorRank) refuse("a tensor past the limit of 32 axes");
      shape_.push_back(size);
    } else {
      reader.skip(read);
    }
  }
}

void Tensor::check_content() const {
  u64 needed = u64(count_) * type_->size;
  if (!type_->size) {
    // All the strings' lengths come first, and then all their bytes.
    Reader reader(content_);
    for (size_t i = 0; i < count_; i++) needed += std::min<u64>(reader.varint(), kMaxTensorValues);
    needed += content_.size - reader.left();
  }
  if (needed != content_.size) {
    refuse("a tensor with " + to_string(content_.size) + " bytes of content, where shape " + shape_text(shape_) + " of " +
           type_->name + " needs " + to_string(needed));
  }
}

void Tensor::check_listed() const {
  u64 listed = 0;
  if (type_->size) {
    each_listed_number([&](u64) { listed += part_size(*type_); });
    if (listed % type_->size) refuse("a tensor that lists half of a complex number");
    listed /= type_->size;
  } else {
    each(message_, kStringField, [&](Bytes) { listed++; });
  }
  if (listed > count_) refuse("a tensor that lists " + to_string(listed) + " values, more than shape " + shape_text(shape_) + " holds");
  u64 value_bytes = type_->size;
  if (!value_bytes) each(message_, kStringField, [&](Bytes last) { value_bytes = last.size; });
  // A string costs its object too.
  if (!type_->size) value_bytes += 32;
  if (count_ - listed > kMaxFilledBytes / value_bytes) {
    refuse("a tensor that lists " + to_string(listed) + " values for shape " + shape_text(shape_) +
           "; filling in the rest would pass the limit of 16 MiB");
  }
}

void Tensor::copy_numbers(u8* out) const {
  const size_t size = type_->size, total = count_ * size;
  if (!total) return;
  size_t at = content_.size;
  if (at) {
    std::memcpy(out, content_.data, at);
  } else {
    const size_t part = part_size(*type_);
    each_listed_number([&](u64 value) {
      if (type_->number == kBool) value = value != 0;
      std::memcpy(out + at, &value, part);
      at += part;
    });
  }
  if (!at) return void(std::memset(out, 0, total));
  for (; at < total; at += size) std::memcpy(out + at, out + at - size, size);
  // NumPy assumes that a bool is 0 or 1.
  if (type_->number == kBool) std::transform(out, out + total, out, [](u8 byte) { return u8(byte != 0); });
}

void Tensor::append_strings(std::vector<Bytes>& out) const {
  const size_t first = out.size();
  if (content_.size) {
    Reader reader(content_);
    for (size_t i = 0; i < count_; i++) out.push_back({nullptr, size_t(reader.varint())});
    for (size_t i = first; i < out.size(); i++) out[i] = reader.take(out[i].size);
    return;
  }
  each(message_, kStringField, [&](Bytes value) { out.push_back(value); });
  const Bytes last = out.size() > first ? out.back() : Bytes{};
  out.resize(first + count_, last);
}

std::string tensor_message(const TensorType& type, const std::vector<i64>& shape, Bytes numbers, const std::vector<Bytes>& strings) {
  std::string out, axes;
  for (i64 size : shape) {
    std::string axis;
    if (size) put_varint(axis, tag(1, kVarint)), put_varint(axis, u64(size));
    put_delimited(axes, 2, axis);
  }
  put_varint(out, tag(kDtypeField, kVarint));
  put_varint(out, type.number);
  put_delimited(out, kShapeField, axes);
  if (numbers.size) put_delimited(out, kContentField, numbers.text());
  for (Bytes value : strings) put_delimited(out, kStringField, value.text());
  return out;
}

}  // namespace plait
