#include "bindings/python.h"

#include <algorithm>

#include "runtime/vectors.h"

namespace plait::py {
namespace {

Array from_dtype(PyArray_Descr* dtype, const Shape& shape, void* data) {
  Py_INCREF(reinterpret_cast<PyObject*>(dtype));
  return checked<Array>(PyArray_NewFromDescr(&PyArray_Type, dtype, int(shape.size()), shape.data(), nullptr, data, data ? NPY_ARRAY_CARRAY : 0, nullptr));
}

// Built-in dtypes live for ever, so the reference can be given up at once.
PyArray_Descr* builtin(int type) {
  PyArray_Descr* dtype = PyArray_DescrFromType(type);
  Py_DECREF(reinterpret_cast<PyObject*>(dtype));
  return dtype;
}

}  // namespace

PyArray_Descr* as_dtype(nb::handle dtype) {
  if (!PyArray_DescrCheck(dtype.ptr())) throw nb::type_error("not a dtype");
  return reinterpret_cast<PyArray_Descr*>(dtype.ptr());
}

Array wrap_buffer(Buffer buffer, PyArray_Descr* dtype, const Shape& shape) {
  Array array = from_dtype(dtype, shape, buffer.data());
  nb::capsule owner(new Buffer(std::move(buffer)), kBufferCapsule, [](void* held) noexcept { delete static_cast<Buffer*>(held); });
  if (PyArray_SetBaseObject(array.raw(), owner.release().ptr())) throw nb::python_error();
  return array;
}

Array wrap_buffer(Buffer buffer, int type, const Shape& shape) { return wrap_buffer(std::move(buffer), builtin(type), shape); }

Array new_array(PyArray_Descr* dtype, const Shape& shape) {
  double size = double(PyDataType_ELSIZE(dtype));
  for (npy_intp length : shape) size *= double(length);
  if (size > 0x1p48) throw std::bad_alloc();
  if (size < 1024 || PyDataType_REFCHK(dtype)) return from_dtype(dtype, shape, nullptr);
  return wrap_buffer(Buffer(size_t(size)), dtype, shape);
}

Array new_array(int type, const Shape& shape) { return new_array(builtin(type), shape); }

Array copy_of(int type, const void* values, size_t count) {
  Array array = new_array(type, {npy_intp(count)});
  if (count) std::memcpy(array.data(), values, array.nbytes());
  return array;
}

Array bytes_array(const Bytes* strings, const Shape& shape) {
  Array array = new_array(NPY_OBJECT, shape);
  auto** slots = reinterpret_cast<PyObject**>(array.data());
  for (size_t i = 0, count = array.size(); i < count; i++) {
    Py_XDECREF(std::exchange(slots[i], next_bytes(strings, i, count).release().ptr()));
  }
  return array;
}

// Of each Type that NumPy has.
static constexpr int kNumbers[] = {NPY_OBJECT, NPY_UINT8, NPY_INT64, NPY_FLOAT32, NPY_FLOAT64, NPY_BOOL, NPY_INT8,
                                   NPY_INT16,  NPY_INT32, NPY_UINT16, NPY_UINT32, NPY_UINT64,  NPY_FLOAT16};

static Type type_of(PyArray_Descr* dtype) {
  int number = dtype->type_num;
  if (!PyArray_ISNBO(dtype->byteorder)) return Type::Other;
  if (PyTypeNum_ISUSERDEF(number)) return nb::str(nb::handle(reinterpret_cast<PyObject*>(dtype))).equal(nb::str("bfloat16")) ? Type::BF16 : Type::Other;
  if (sizeof(long) == 8 && (number == NPY_LONGLONG || number == NPY_ULONGLONG)) return number == NPY_LONGLONG ? Type::I64 : Type::U64;
  const int* found = std::find(std::begin(kNumbers), std::end(kNumbers), number);
  return found == std::end(kNumbers) ? Type::Other : Type(found - kNumbers);
}

Format format_of(const Any& dtype) {
  PyArray_Descr* descriptor = as_dtype(dtype);
  return {type_of(descriptor), u32(PyDataType_ELSIZE(descriptor)), 0, {1, 1, 1, 1}, descriptor};
}

Format format_of(const Array& array, int first_axis) {
  Format format{type_of(array.dtype()), u32(PyArray_ITEMSIZE(array.raw())), 0, {1, 1, 1, 1}, array.dtype()};
  for (int axis = first_axis; axis < PyArray_NDIM(array.raw()); axis++) {
    format.rank = std::min(format.rank + 1, Format::kMaxRank);
    format.shape[format.rank - 1] *= PyArray_DIM(array.raw(), axis);
  }
  return format;
}

PyArray_Descr* dtype_of(const Format& format) { return format.dtype ? static_cast<PyArray_Descr*>(format.dtype) : builtin(kNumbers[int(format.type)]); }

View view_of(nb::handle object) {
  Array array = nb::cast<Array>(object);
  if (!PyArray_IS_C_CONTIGUOUS(array.raw())) throw nb::type_error("the array is not contiguous");
  // Objects pass as a value that no kernel takes.
  return PyDataType_REFCHK(array.dtype()) ? View{} : View{{array.data(), array.nbytes()}, format_of(array), true};
}

nb::object object_of(Value& value) {
  const Format& format = value.format;
  if (format.type == Type::Other && !format.dtype) return to_bytes(value.bytes);
  return wrap_buffer(value.detach(), dtype_of(format), Shape(format.shape, format.shape + format.rank));
}

nb::str to_text(std::string_view text) { return checked<nb::str>(PyUnicode_DecodeUTF8(text.data(), Py_ssize_t(text.size()), "surrogateescape")); }

std::string from_text(nb::handle text) {
  return std::string(view(checked<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"))).text());
}

void check_positions(const i64* positions, size_t count, u64 size) {
  // A position that is too large or negative sets the top bit of one of these, which needs no comparison to be vectorised.
  u64 bits = 0, last = std::min<u64>(size, u64(1) << 63) - 1;
  vectorised([=, &bits] {
    u64 found = 0;
    for (size_t i = 0; i < count; i++) found |= u64(positions[i]) | (last - u64(positions[i]));
    bits = found;
  });
  if (bits >> 63) throw nb::index_error("a position is out of range");
}

const i64* checked_splits(const Array& splits, size_t rows, size_t values) {
  const i64* at = splits.ints();
  if (!splits.size() || splits.size() - 1 != rows || at[0] < 0 || u64(at[rows]) > values || !std::is_sorted(at, at + rows + 1)) {
    throw nb::value_error("the splits do not fit the values");
  }
  return at;
}

}  // namespace plait::py
