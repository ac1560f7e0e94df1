// Walks over Python elements that run once for each element of a user's generator or function.
#include <algorithm>

#include "bindings/python.h"
#include "runtime/copy.h"

namespace plait::py {
namespace {

bool put_array(PyArrayObject* to, size_t row, PyArrayObject* from, bool narrow) {
  int rank = PyArray_NDIM(to) - 1;
  if (PyArray_NDIM(from) != rank || !std::equal(PyArray_DIMS(from), PyArray_DIMS(from) + rank, PyArray_DIMS(to) + 1)) return false;
  bool same = PyArray_DESCR(from) == PyArray_DESCR(to);
  if (same && PyArray_IS_C_CONTIGUOUS(from)) {
    copy_row(static_cast<u8*>(PyArray_GETPTR1(to, npy_intp(row))), static_cast<const u8*>(PyArray_DATA(from)), size_t(PyArray_NBYTES(from)));
    return true;
  }
  if (!rank || !(same || (narrow && PyArray_TYPE(from) == NPY_FLOAT64 && PyArray_TYPE(to) == NPY_FLOAT32))) return false;
  nb::object slot = checked(PySequence_GetItem(reinterpret_cast<PyObject*>(to), Py_ssize_t(row)));
  if (PyArray_CopyInto(as_array(slot.ptr()), from)) throw nb::python_error();
  return true;
}

bool put_scalar(PyArrayObject* to, size_t row, PyObject* value, bool narrow) {
  if (PyArray_NDIM(to) != 1 || !PyArray_ISNOTSWAPPED(to)) return false;
  u8* slot = static_cast<u8*>(PyArray_GETPTR1(to, npy_intp(row)));
  if (Py_TYPE(value) == PyArray_DESCR(to)->typeobj && is_plain_number(value)) return PyArray_ScalarAsCtype(value, slot), true;
  if (!narrow) return false;
  if (PyFloat_Check(value) && PyArray_TYPE(to) == NPY_FLOAT32) return store(slot, float(PyFloat_AsDouble(value))), true;
  if (!PyLong_CheckExact(value)) return false;
  int overflow;
  i64 number = PyLong_AsLongLongAndOverflow(value, &overflow);
  if (overflow) return false;
  if (PyArray_EquivTypenums(PyArray_TYPE(to), NPY_INT64)) return store(slot, number), true;
  return PyArray_TYPE(to) == NPY_INT32 && number == std::int32_t(number) && (store(slot, std::int32_t(number)), true);
}

// Copies an element into one row of a like structure of stacked arrays, if every leaf has their shape and dtype.
// With `narrow`, float64 may go into float32, and Python's numbers into the usual dtypes that hold them.
bool put_row(PyObject* columns, size_t row, PyObject* element, bool narrow) {
  if (is_array(columns)) {
    PyArrayObject* to = as_array(columns);
    if (!PyArray_NDIM(to) || row >= size_t(PyArray_DIM(to, 0)) || !PyArray_ISCARRAY(to) || PyDataType_REFCHK(PyArray_DESCR(to))) return false;
    return PyArray_CheckExact(element) ? put_array(to, row, as_array(element), narrow) : put_scalar(to, row, element, narrow);
  }
  if (Py_TYPE(columns) != Py_TYPE(element)) return false;
  if (PyTuple_Check(columns)) {
    Py_ssize_t size = PyTuple_Size(columns);
    if (size != PyTuple_Size(element)) return false;
    for (Py_ssize_t i = 0; i < size; i++) {
      if (!put_row(PyTuple_GetItem(columns, i), row, PyTuple_GetItem(element, i), narrow)) return false;
    }
    return true;
  }
  if (!PyDict_Check(columns) || PyDict_Size(columns) != PyDict_Size(element)) return false;
  PyObject *key, *column;
  for (Py_ssize_t at = 0; PyDict_Next(columns, &at, &key, &column);) {
    PyObject* value = PyDict_GetItem(element, key);
    if (!value || !put_row(column, row, value, narrow)) return false;
  }
  return true;
}

// None if a position is out of range.
std::optional<nb::list> take_items(const Any& rows, const Array& positions) {
  bool list = PyList_CheckExact(rows.ptr());
  if (!list && !PyTuple_CheckExact(rows.ptr())) throw nb::type_error("not a list or a tuple");
  const i64* at = positions.ints();
  std::vector<PyObject*> items(positions.size());
  // Made first, because an allocation can run a finaliser, which could change the rows.
  auto out = checked<nb::list>(PyList_New(Py_ssize_t(items.size())));
  u64 size = nb::len(rows);
  for (size_t i = 0; i < items.size(); i++) {
    if (u64(at[i]) >= size) return {};
    items[i] = list ? NB_LIST_GET_ITEM(rows.ptr(), at[i]) : NB_TUPLE_GET_ITEM(rows.ptr(), at[i]);
  }
  for (size_t i = 0; i < items.size(); i++) {
    if (i + 16 < items.size()) PLAIT_PREFETCH(items[i + 16]), prefetch_at(items[i + 16], 64);
    Py_INCREF(items[i]);
    NB_LIST_SET_ITEM(out.ptr(), Py_ssize_t(i), items[i]);
  }
  return out;
}

// Equality that also tells apart types and key order, and takes arrays.
bool equal_objects(PyObject* a, PyObject* b);
PLAIT_INLINE bool identical(PyObject* a, PyObject* b) { return a == b || equal_objects(a, b); }

bool equal_objects(PyObject* a, PyObject* b) {
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyTuple_Check(a)) {
    Py_ssize_t size = NB_TUPLE_GET_SIZE(a), at = 0;
    if (size != NB_TUPLE_GET_SIZE(b)) return false;
    while (at < size && identical(NB_TUPLE_GET_ITEM(a, at), NB_TUPLE_GET_ITEM(b, at))) at++;
    return at == size;
  }
  if (PyList_Check(a)) {
    for (Py_ssize_t at = 0; NB_LIST_GET_SIZE(a) == NB_LIST_GET_SIZE(b); at++) {
      if (at >= NB_LIST_GET_SIZE(a)) return true;
      if (!identical(NB_LIST_GET_ITEM(a, at), NB_LIST_GET_ITEM(b, at))) return false;
    }
    return false;
  }
  if (PyDict_Check(a)) {
    PyObject *key_a, *key_b, *value_a, *value_b;
    for (Py_ssize_t i = 0, j = 0; PyDict_Next(a, &i, &key_a, &value_a);) {
      if (!PyDict_Next(b, &j, &key_b, &value_b) || !identical(key_a, key_b) || !identical(value_a, value_b)) return false;
    }
    return PyDict_Size(a) == PyDict_Size(b);
  }
  if (is_array(a)) {
    Array x = nb::borrow<Array>(a), y = nb::borrow<Array>(b);
    return x.dtype() == y.dtype() && x.shape() == y.shape() && PyArray_ISCARRAY_RO(x.raw()) && PyArray_ISCARRAY_RO(y.raw()) &&
           !std::memcmp(x.data(), y.data(), x.nbytes());
  }
  if (PyFloat_CheckExact(a)) {
    double x = PyFloat_AsDouble(a), y = PyFloat_AsDouble(b);
    return !std::memcmp(&x, &y, sizeof x);
  }
  int equal = PyObject_RichCompareBool(a, b, Py_EQ);
  if (equal < 0) PyErr_Clear();
  return equal > 0;
}

Binder binder([](nb::module_& m) {
  m.def("put_row", [](const Any& columns, size_t row, const Any& element, bool narrow) { return put_row(columns.ptr(), row, element.ptr(), narrow); },
        "columns"_a, "row"_a, "element"_a.none(), "narrow"_a);
  m.def("take_items", take_items, "rows"_a, "positions"_a);
  m.def("identical", [](const Any& a, const Any& b) { return identical(a.ptr(), b.ptr()); }, "a"_a.none(), "b"_a.none());
});

}  // namespace
}  // namespace plait::py
