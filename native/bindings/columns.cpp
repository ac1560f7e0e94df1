// Between columns and the elements that a user's function sees. Each goes an element at a time, while that is in cache.
#include <algorithm>

#include "bindings/python.h"

namespace plait::py {
namespace {

// One column's values, row by row. It is a list, a contiguous array of numbers, or the pair of such an array and its row splits.
class Cells {
 public:
  Cells(nb::handle given, size_t count) {
    if (PyList_CheckExact(given.ptr())) {
      list_ = nb::tuple(given);
      if (nb::len(list_) != count) throw nb::value_error("the columns differ in length");
      return;
    }
    bool ragged = !is_array(given.ptr());
    array_ = nb::cast<Array>(ragged ? nb::object(given[0]) : nb::borrow(given));
    shape_ = array_.shape();
    if (!takes(array_)) throw nb::type_error("not a contiguous array of numbers");
    for (size_t axis = shape_.size(); axis-- > 1;) step_ *= size_t(shape_[axis]);
    step_ *= size_t(PyArray_ITEMSIZE(array_.raw()));
    if (ragged) {
      Array splits = nb::cast<Array>(given[1]);
      const i64* first = checked_splits(splits, count, size_t(shape_[0]));
      splits_.assign(first, first + count + 1);
    } else if (size_t(shape_[0]) != count) {
      throw nb::value_error("the columns differ in length");
    }
  }

  static bool takes(const Array& array) {
    PyArrayObject* raw = array.raw();
    return PyArray_CheckExact(array.ptr()) && PyArray_NDIM(raw) && PyArray_ISCARRAY(raw) && PyArray_ISNUMBER(raw);
  }

  // As indexing gives it.
  nb::object at(size_t row) {
    if (list_.is_valid()) return nb::borrow(NB_TUPLE_GET_ITEM(list_.ptr(), Py_ssize_t(row)));
    bool ragged = !splits_.empty();
    u8* data = array_.data() + (ragged ? size_t(splits_[row]) : row) * step_;
    if (!ragged && shape_.size() == 1) return checked(PyArray_Scalar(data, array_.dtype(), nullptr));
    if (ragged) shape_[0] = npy_intp(splits_[row + 1] - splits_[row]);
    Py_INCREF(reinterpret_cast<PyObject*>(array_.dtype()));
    nb::object view = checked(PyArray_NewFromDescr(&PyArray_Type, array_.dtype(), int(shape_.size()) - !ragged, shape_.data() + !ragged, nullptr, data, NPY_ARRAY_CARRAY, nullptr));
    if (PyArray_SetBaseObject(as_array(view.ptr()), Py_NewRef(array_.ptr()))) throw nb::python_error();
    return view;
  }

 private:
  nb::object list_;
  Array array_;
  Shape shape_;
  size_t step_ = 1;
  std::vector<i64> splits_;
};

nb::list dicts_of(const nb::tuple& keys, const nb::list& columns, size_t count) {
  if (keys.size() != columns.size()) throw nb::value_error("the keys do not fit the columns");
  std::vector<Cells> cells;
  for (nb::handle column : columns) cells.emplace_back(column, count);
  // A copy has its keys in place already.
  nb::dict blank;
  for (nb::handle key : keys) blank[key] = nb::none();
  nb::list rows;
  for (size_t row = 0; row < count; row++) {
    nb::object dict = checked(PyDict_Copy(blank.ptr()));
    for (size_t at = 0; at < cells.size(); at++) {
      if (PyDict_SetItem(dict.ptr(), NB_TUPLE_GET_ITEM(keys.ptr(), Py_ssize_t(at)), cells[at].at(row).ptr())) throw nb::python_error();
    }
    rows.append(dict);
  }
  return rows;
}

// Collects one column's values: in an array if it `stacks` and the first is a NumPy number, and otherwise in a list.
class Stacking {
 public:
  Stacking(PyObject* first, size_t count, bool stacks) {
    if (!stacks || !is_plain_number(first)) return;
    nb::object dtype = checked(reinterpret_cast<PyObject*>(PyArray_DescrFromScalar(first)));
    array_ = new_array(as_dtype(dtype), {npy_intp(count)});
    type_ = Py_TYPE(first), size_ = array_.nbytes() / count, next_ = array_.data();
  }

  // False if it is of another type than the array.
  PLAIT_INLINE bool add(PyObject* value) {
    if (!type_) return list_.append(nb::handle(value)), true;
    if (Py_TYPE(value) != type_) return false;
    // A scalar's value follows its header; PyArray_ScalarAsCtype would look its dtype up each time.
    const u8* number = reinterpret_cast<const u8*>(value) + sizeof(PyObject);
    size_ == 8 ? store(next_, load<u64>(number)) : size_ == 4 ? store(next_, load<u32>(number)) : PyArray_ScalarAsCtype(value, next_);
    return next_ += size_, true;
  }

  bool stacks() const { return type_; }
  nb::object result() const { return type_ ? nb::object(array_) : nb::object(list_); }

 private:
  nb::list list_;
  Array array_;
  PyTypeObject* type_ = nullptr;
  size_t size_ = 0;
  u8* next_ = nullptr;
};

std::optional<Array> stack_strings(const nb::list& list) {
  Array out = new_array(NPY_OBJECT, {npy_intp(list.size())});
  auto** slots = reinterpret_cast<PyObject**>(out.data());
  for (size_t row = 0, count = std::min(out.size(), list.size()); row < count; row++) {
    PyObject* value = NB_LIST_GET_ITEM(list.ptr(), Py_ssize_t(row));
    if (!PyBytes_CheckExact(value)) return {};
    Py_XDECREF(std::exchange(slots[row], Py_NewRef(value)));
  }
  return out;
}

std::optional<Array> stack_scalars(const nb::list& list) {
  size_t count = list.size();
  if (!count) return {};
  if (PyBytes_CheckExact(NB_LIST_GET_ITEM(list.ptr(), 0))) return stack_strings(list);
  Stacking stacking(NB_LIST_GET_ITEM(list.ptr(), 0), count, true);
  for (size_t row = 0; row < count; row++) {
    if (!stacking.stacks() || list.size() != count || !stacking.add(NB_LIST_GET_ITEM(list.ptr(), Py_ssize_t(row)))) return {};
  }
  return nb::borrow<Array>(stacking.result());
}

std::optional<nb::list> split_dicts(const nb::list& list, bool stacks) {
  nb::tuple rows(list);
  PyObject *first = PyTuple_GetItem(rows.ptr(), 0), *key, *value;
  if (!first) throw nb::python_error();
  if (!PyDict_CheckExact(first)) return {};
  std::vector<std::pair<PyObject*, Stacking>> columns;
  for (Py_ssize_t at = 0; PyDict_Next(first, &at, &key, &value);) columns.emplace_back(key, Stacking(value, rows.size(), stacks));
  for (nb::handle row : rows) {
    if (!PyDict_CheckExact(row.ptr()) || size_t(PyDict_Size(row.ptr())) != columns.size()) return {};
    Py_ssize_t at = 0;
    for (auto& [wanted, column] : columns) {
      if (!PyDict_Next(row.ptr(), &at, &key, &value) || key != wanted) value = PyDict_GetItem(row.ptr(), wanted);
      if (!value) return {};
      if (!column.add(value)) return split_dicts(list, false);
    }
  }
  nb::list out;
  for (auto& entry : columns) out.append(entry.second.result());
  return out;
}

Binder binder([](nb::module_& m) {
  m.def("has_plain_rows", [](const Any& values) { return is_array(values.ptr()) && Cells::takes(nb::borrow<Array>(values)); }, "values"_a,
        "Whether `dicts_of` takes it as an array.");
  m.def("dicts_of", dicts_of, "keys"_a, "columns"_a, "count"_a, "A dict for each row of some lists, arrays, and pairs of values and row splits.");
  m.def("stack_scalars", stack_scalars, "values"_a, "None unless all are bytes, or NumPy's numbers of one type.");
  m.def("split_dicts", split_dicts, "rows"_a, "stacks"_a,
        "For plain dicts that all have the first one's keys, a list of values for each key; with `stacks`, an array for NumPy's numbers.");
});

}  // namespace
}  // namespace plait::py
