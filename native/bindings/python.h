// What the bindings share: NumPy arrays, jobs as Python objects, and registration.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

// NumPy's own C API: a batch of forty features makes forty arrays, and DLPack costs ten times as much for each.
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL plait_numpy_api
#ifndef PLAIT_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <functional>

#include "runtime/copy.h"
#include "runtime/program.h"

namespace nb = nanobind;

namespace plait::py {

using namespace nb::literals;
using Shape = std::vector<npy_intp>;

inline bool is_array(PyObject* object) { return PyArray_Check(object); }
inline bool is_anything(PyObject*) { return true; }
inline PyArrayObject* as_array(PyObject* object) { return reinterpret_cast<PyArrayObject*>(object); }
// A NumPy scalar whose type alone gives its dtype. NumPy counts a timedelta as a number, but each has its own unit.
inline bool is_plain_number(PyObject* object) { return PyArray_IsScalar(object, Number) && !PyArray_IsScalar(object, Timedelta); }

// Takes the new reference that a C API call returned, or throws that call's error.
template <class T = nb::object>
PLAIT_INLINE T checked(PyObject* made) {
  if (!made) throw nb::python_error();
  return nb::steal<T>(made);
}

// Throws TypeError unless it is a NumPy dtype.
PyArray_Descr* as_dtype(nb::handle dtype);

class Any : public nb::object {
 public:
  NB_OBJECT_DEFAULT(Any, object, "typing.Any", is_anything)
  Any(nb::object value) : object(std::move(value)) {}
};

class Array : public nb::object {
 public:
  NB_OBJECT_DEFAULT(Array, object, "numpy.typing.NDArray[typing.Any]", is_array)

  PyArrayObject* raw() const { return as_array(m_ptr); }
  u8* data() const { return static_cast<u8*>(PyArray_DATA(raw())); }
  size_t size() const { return size_t(PyArray_SIZE(raw())); }
  size_t nbytes() const { return size_t(PyArray_NBYTES(raw())); }
  PyArray_Descr* dtype() const { return PyArray_DESCR(raw()); }
  Shape shape() const { return {PyArray_DIMS(raw()), PyArray_DIMS(raw()) + PyArray_NDIM(raw())}; }
  bool holds(int type) const { return PyArray_EquivTypenums(PyArray_TYPE(raw()), type) && PyArray_ISCARRAY_RO(raw()); }

  // The values of a contiguous array of this NumPy type.
  template <class T>
  T* values(int type) const {
    if (!holds(type)) throw nb::type_error("an array has the wrong dtype or is not contiguous");
    return reinterpret_cast<T*>(data());
  }
  i64* ints() const { return values<i64>(NPY_INT64); }
  u64* words() const { return values<u64>(NPY_UINT64); }
};

constexpr const char* kBufferCapsule = "plait.buffer";

// An uninitialised array in recycled memory. One of objects is full of nulls, which must be replaced.
Array new_array(PyArray_Descr* dtype, const Shape& shape);
Array new_array(int type, const Shape& shape);
// An array over a buffer, which it then owns.
Array wrap_buffer(Buffer buffer, PyArray_Descr* dtype, const Shape& shape);
Array wrap_buffer(Buffer buffer, int type, const Shape& shape);
Array copy_of(int type, const void* values, size_t count);
// An object array of bytes.
Array bytes_array(const Bytes* strings, const Shape& shape);

inline Bytes view(const nb::bytes& bytes) { return {reinterpret_cast<const u8*>(bytes.c_str()), bytes.size()}; }
inline nb::bytes to_bytes(Bytes bytes) { return nb::bytes(bytes.data ? bytes.text().data() : "", bytes.size); }
// For a sequence of bytes objects, which must outlive the views.
template <class Strings>
std::vector<Bytes> views_of(const Strings& strings) {
  std::vector<Bytes> views;
  for (nb::handle string : strings) views.push_back(view(nb::cast<nb::bytes>(string)));
  return views;
}
// One of `count` strings that are being made in order. Asking memory for those to come halves what each costs.
inline nb::bytes next_bytes(const Bytes* strings, size_t at, size_t count) {
  if (at + 8 < count) fetch_start(strings[at + 8].data, strings[at + 8].size);
  if (strings[at].size < 2) return to_bytes(strings[at]);
  auto made = checked<nb::bytes>(PyBytes_FromStringAndSize(nullptr, Py_ssize_t(strings[at].size)));
  copy_short(reinterpret_cast<u8*>(PyBytes_AsString(made.ptr())), strings[at].data, strings[at].size);
  return made;
}
// Keys and paths need not be UTF-8; stray bytes cross as surrogates, as in os.fsdecode.
nb::str to_text(std::string_view text);
std::string from_text(nb::handle text);

// The format of an array, or of one row of it, whose dtype must outlive the result.
Format format_of(const Array& array, int first_axis = 0);
// That of one number.
Format format_of(const Any& dtype);
PyArray_Descr* dtype_of(const Format& format);
// A contiguous array that outlives the result.
View view_of(nb::handle array);
// An array over a value's memory, or its bytes if it is a string. The value gives up memory that it owns.
nb::object object_of(Value& value);

// Throws IndexError unless every position is in [0, size).
void check_positions(const i64* positions, size_t count, u64 size);
// The int64 splits of so many rows. Throws ValueError unless they are in order and lie within so many values.
const i64* checked_splits(const Array& splits, size_t rows, size_t values);

// Throws ValueError unless all have the same size.
template <class First, class... Others>
void check_same_size(const First& first, const Others&... others) {
  if (((others.size() != first.size()) || ...)) throw nb::value_error("the arrays differ in length");
}

// A job that has been started. It keeps alive the Python objects whose memory the job uses, and dropping it
// cancels the job.
class Pending {
 public:
  Pending(std::unique_ptr<Job> job, nb::object keep, std::function<nb::object()> finish);
  ~Pending() { job_->cancel(); }

  // Waits with the GIL released, then makes the result.
  Any result();

 private:
  nb::object keep_;
  std::unique_ptr<Job> job_;
  std::function<nb::object()> finish_;
};

using Started = std::unique_ptr<Pending>;

// Starts a job that calls `action(begin, end)` for each stretch of the rows, and whose result is `out`.
template <class Action>
Started start_stretches(size_t rows, u64 cost, nb::object out, nb::object keep, Action action) {
  return std::make_unique<Pending>(std::make_unique<Stretches<Action>>(rows, cost, std::move(action)), std::move(keep), [out] { return out; });
}

// The same with `action(row)`.
template <class Action>
Started start_rows(size_t rows, u64 cost, nb::object out, nb::object keep, Action action) {
  return start_stretches(rows, cost, std::move(out), std::move(keep), [action = std::move(action)](size_t begin, size_t end) {
    for (size_t row = begin; row < end; row++) action(row);
  });
}

// Kernels reach Python as this, so that a new one needs no class there.
using AnyKernel = std::unique_ptr<Kernel>;

// Each file of bindings defines one of these, which the module calls when it is imported.
struct Binder {
  explicit Binder(void (*bind)(nb::module_&));
};

}  // namespace plait::py
