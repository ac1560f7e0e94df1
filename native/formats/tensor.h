// TensorProto messages, as tf.io.serialize_tensor and tf.make_tensor_proto write them.
#pragma once

#include <vector>

#include "formats/wire.h"

namespace plait {

constexpr size_t kMaxTensorRank = 32;
// Of the product of the axes that are not 0. No protobuf message holds more.
constexpr u64 kMaxTensorValues = u64(1) << 31;
// Of a tensor that lists fewer values than its shape holds, and so is filled by repeating the last.
constexpr u64 kMaxFilledBytes = 16 << 20;

struct TensorType {
  u32 number;  // in TensorFlow's DataType
  const char* name;
  size_t size;  // of a value in bytes; 0 for strings
  u32 field;    // that lists its values when there is no tensor_content
  wire::Type encoding;
};

// Null for a number that is no dtype of NumPy's.
const TensorType* tensor_type(u64 number);

// A message that has been checked whole, so that reading its values cannot fail. It points into the message.
class Tensor {
 public:
  // Throws DataError, having allocated nothing that the message's own size does not bound.
  explicit Tensor(Bytes message);

  const TensorType& type() const { return *type_; }
  const std::vector<i64>& shape() const { return shape_; }
  size_t count() const { return count_; }

  // Writes count() * type().size bytes.
  void copy_numbers(u8* out) const;
  // Appends count() strings.
  void append_strings(std::vector<Bytes>& out) const;

 private:
  void read_shape(Bytes message);
  void check_content() const;
  void check_listed() const;
  template <class Action>
  void each_listed_number(Action&& action) const;

  Bytes message_, content_;
  const TensorType* type_ = nullptr;
  std::vector<i64> shape_;
  size_t count_ = 1;
};

// Such as "(2, None)"; a negative axis is unknown.
std::string shape_text(const std::vector<i64>& shape);

// The message for a tensor of numbers, or of strings.
std::string tensor_message(const TensorType& type, const std::vector<i64>& shape, Bytes numbers, const std::vector<Bytes>& strings);

}  // namespace plait
