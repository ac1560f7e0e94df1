// Serialized tensors.
#include "formats/tensor.h"

#include <algorithm>

#include "bindings/python.h"

namespace plait::py {
namespace {

using Axes = std::vector<i64>;

const TensorType& known_type(u32 number) {
  const TensorType* type = tensor_type(number);
  if (!type) throw nb::value_error("not a tensor's dtype number");
  return *type;
}

bool fits(const Axes& shape, const Axes& wanted) {
  return std::equal(shape.begin(), shape.end(), wanted.begin(), wanted.end(), [](i64 axis, i64 want) { return want < 0 || axis == want; });
}

std::vector<Tensor> checked_tensors(const nb::tuple& messages, const TensorType& type, const std::optional<Axes>& shape) {
  std::vector<Tensor> tensors;
  for (size_t row = 0; row < messages.size(); row++) {
    try {
      const Tensor& tensor = tensors.emplace_back(view(nb::cast<nb::bytes>(messages[row])));
      if (&tensor.type() != &type) throw DataError(DataError::Parse, std::string("a tensor of ") + tensor.type().name + ", not " + type.name);
      if (shape && !fits(tensor.shape(), *shape)) {
        throw DataError(DataError::Parse, "a tensor of shape " + shape_text(tensor.shape()) + ", not " + shape_text(*shape));
      }
    } catch (DataError& error) {
      error.record = i64(row);
      throw;
    }
  }
  return tensors;
}

Any read_tensors(const Any& source, u32 number, const Any& dtype, const std::optional<Axes>& shape, bool stack) {
  const TensorType& type = known_type(number);
  PyArray_Descr* descriptor = as_dtype(dtype);
  if ((type.size && (PyDataType_REFCHK(descriptor) || size_t(PyDataType_ELSIZE(descriptor)) != type.size)) ||
      (stack && (!shape || std::any_of(shape->begin(), shape->end(), [](i64 axis) { return axis < 0; })))) {
    throw nb::value_error("an inconsistent dtype or shape");
  }
  nb::tuple messages(source);
  std::vector<Tensor> tensors = checked_tensors(messages, type, shape);
  std::vector<u8*> targets;
  // The array for a run of tensors, with its strings in place or its numbers still to be copied.
  auto make = [&](size_t first, size_t count, const Shape& axes) {
    std::vector<Bytes> strings;
    if (!type.size) {
      for (size_t row = first; row < first + count; row++) tensors[row].append_strings(strings);
      return bytes_array(strings.data(), axes);
    }
    Array array = new_array(descriptor, axes);
    for (size_t row = 0; row < count; row++) targets.push_back(array.data() + row * tensors[first].count() * type.size);
    return array;
  };
  nb::list arrays;
  if (stack) {
    Shape axes{npy_intp(tensors.size())};
    axes.insert(axes.end(), shape->begin(), shape->end());
    arrays.append(make(0, tensors.size(), axes));
  } else {
    for (size_t row = 0; row < tensors.size(); row++) arrays.append(make(row, 1, {tensors[row].shape().begin(), tensors[row].shape().end()}));
  }
  {
    nb::gil_scoped_release unlocked;
    for (size_t row = 0; row < targets.size(); row++) tensors[row].copy_numbers(targets[row]);
  }
  return stack ? nb::object(arrays[0]) : nb::object(arrays);
}

Binder binder([](nb::module_& m) {
  m.def("read_tensors", read_tensors, "messages"_a, "number"_a, "dtype"_a, "shape"_a.none(), "stack"_a,
        "A list of arrays, or with `stack` one array. In `shape`, -1 is any length.");
  m.def(
      "tensor_header",
      [](const nb::bytes& message) {
        Tensor tensor(view(message));
        return std::make_pair(std::string(tensor.type().name), tensor.shape());
      },
      "message"_a, "The dtype's name and the shape of a serialized tensor, which is checked whole.");
  m.def(
      "write_tensor",
      [](u32 number, const Axes& shape, const nb::bytes& numbers, const nb::list& strings) {
        return to_bytes(bytes_of(tensor_message(known_type(number), shape, view(numbers), views_of(strings))));
      },
      "number"_a, "shape"_a, "numbers"_a, "strings"_a);
});

}  // namespace
}  // namespace plait::py
