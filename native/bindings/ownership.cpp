// Walks that weigh an element, and copy those of its arrays which something else could change or which keep too much alive.
#include "bindings/python.h"

namespace plait::py {
namespace {

constexpr int kMostDepth = 32;

PLAIT_INLINE bool is_scalar(PyObject* value) {
  PyTypeObject* type = Py_TYPE(value);
  if (type == &PyArray_Type || type == &PyDict_Type || type == &PyTuple_Type) return false;
  return type == &PyInt64ArrType_Type || type == &PyFloatArrType_Type || type == &PyBytes_Type || type == &PyUnicode_Type ||
         type == &PyLong_Type || type == &PyFloat_Type || type == &PyBool_Type || value == Py_None || PyArray_IsScalar(value, Number);
}

bool is_plain_array(PyObject* value) {
  return PyArray_CheckExact(value) && !PyDataType_REFCHK(PyArray_DESCR(as_array(value))) && PyArray_IS_C_CONTIGUOUS(as_array(value));
}

size_t size_of(PyObject* array) {
  size_t size = size_t(PyArray_ITEMSIZE(as_array(array)));
  for (int axis = PyArray_NDIM(as_array(array)); axis--;) size *= size_t(PyArray_DIM(as_array(array), axis));
  return size;
}

nb::object copy_array(PyObject* array) {
  // NumPy's own allocator is the quicker for small ones.
  if (size_of(array) < 64 << 10) {
    auto copy = checked<Array>(PyArray_NewLikeArray(as_array(array), NPY_CORDER, nullptr, 0));
    std::memcpy(copy.data(), PyArray_DATA(as_array(array)), size_of(array));
    return copy;
  }
  Array copy = new_array(PyArray_DESCR(as_array(array)), nb::borrow<Array>(array).shape());
  std::memcpy(copy.data(), PyArray_DATA(as_array(array)), copy.nbytes());
  return copy;
}

// The last array among its bases.
PyObject* root_of(PyObject* array) {
  while (PyArray_BASE(as_array(array)) && is_array(PyArray_BASE(as_array(array)))) array = PyArray_BASE(as_array(array));
  return array;
}

bool is_small_view(PyObject* array) { return 2 * size_of(array) < size_of(root_of(array)); }

// Whether nothing else can reach this array's memory, or it lies in one of the arrays in the tuple `lent`.
bool exclusive(PyObject* object, PyObject* lent = nullptr) {
  for (PyObject* link = object;; link = PyArray_BASE(as_array(link))) {
    for (Py_ssize_t at = lent ? PyTuple_Size(lent) : 0; at--;) {
      if (PyTuple_GetItem(lent, at) == link) return true;
    }
    if (Py_REFCNT(link) != 1) return false;
    if (!is_array(link)) return PyCapsule_IsValid(link, kBufferCapsule);
    if (!PyArray_BASE(as_array(link))) return PyArray_CHKFLAGS(as_array(link), NPY_ARRAY_OWNDATA);
  }
}

nb::object own(PyObject* element, bool sole, const nb::tuple& lent, const Any& fallback, int depth) {
  if (is_scalar(element)) return nb::borrow(element);
  if (is_plain_array(element)) {
    return sole && PyArray_ISWRITEABLE(as_array(element)) && exclusive(element, lent.ptr()) ? nb::borrow(element) : copy_array(element);
  }
  sole = sole && Py_REFCNT(element) == 1;
  if (depth < kMostDepth && PyTuple_CheckExact(element)) {
    Py_ssize_t size = PyTuple_Size(element);
    nb::object out = checked(PyTuple_New(size));
    for (Py_ssize_t i = 0; i < size; i++) {
      PyTuple_SetItem(out.ptr(), i, own(PyTuple_GetItem(element, i), sole, lent, fallback, depth + 1).release().ptr());
    }
    return out;
  }
  if (depth < kMostDepth && PyDict_CheckExact(element)) {
    nb::dict out;
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(element, &at, &key, &value);) out[key] = own(value, sole, lent, fallback, depth + 1);
    return out;
  }
  return fallback(nb::handle(element));
}

nb::list own_all(const nb::list& elements, bool sole, const nb::tuple& lent, const Any& fallback) {
  nb::list out;
  for (size_t i = 0; i < elements.size(); i++) out.append(own(PyList_GetItem(elements.ptr(), Py_ssize_t(i)), sole, lent, fallback, 0));
  return out;
}

// Puts `leaf(value)`, unless that is null, in the place of each leaf, and returns the element or null if it is the
// same object. A container that something else holds is copied first, unless it is `ours(container)`.
template <class Leaf, class Ours>
nb::object replace_leaves(PyObject* element, Leaf& leaf, Ours& ours, int depth) {
  if (is_scalar(element)) return {};
  bool sole = Py_REFCNT(element) == 1, dict = PyDict_CheckExact(element), list = PyList_CheckExact(element);
  if (depth == kMostDepth || !(dict || list || (sole ? PyTuple_Check(element) : PyTuple_CheckExact(element)))) return leaf(element);
  nb::object copy;
  if (!sole && !(dict && ours(element))) {
    copy = checked(dict ? PyDict_Copy(element) : PySequence_List(element));
    if (!dict && !list) copy = checked(PyList_AsTuple(copy.ptr()));
    element = copy.ptr();
  }
  PyObject *key, *value;
  for (Py_ssize_t at = 0; dict && PyDict_Next(element, &at, &key, &value);) {
    if (is_scalar(value)) continue;
    nb::object made = replace_leaves(value, leaf, ours, depth + 1);
    if (made.is_valid() && PyDict_SetItem(element, key, made.ptr())) throw nb::python_error();
  }
  for (Py_ssize_t at = 0, size = dict ? 0 : list ? PyList_Size(element) : PyTuple_Size(element); at < size; at++) {
    nb::object made = replace_leaves(list ? PyList_GetItem(element, at) : PyTuple_GetItem(element, at), leaf, ours, depth + 1);
    if (made.is_valid() && (list ? PyList_SetItem : PyTuple_SetItem)(element, at, made.release().ptr())) throw nb::python_error();
  }
  return copy;
}

void collect_parts(PyObject* element, nb::list& parts, int depth) {
  if (is_scalar(element)) return;
  if (is_plain_array(element) || PyDict_CheckExact(element)) parts.append(nb::handle(element));
  if (depth == kMostDepth || PyArray_CheckExact(element)) return;
  PyObject *key, *value;
  for (Py_ssize_t at = 0; PyDict_CheckExact(element) && PyDict_Next(element, &at, &key, &value);) {
    if (!is_scalar(value)) collect_parts(value, parts, depth + 1);
  }
  for (Py_ssize_t at = 0; PyTuple_Check(element) && at < PyTuple_Size(element); at++) collect_parts(PyTuple_GetItem(element, at), parts, depth + 1);
}

nb::list parts_of(const Any& element) {
  nb::list parts;
  collect_parts(element.ptr(), parts, 0);
  return parts;
}

Any detach(const nb::list& box, const nb::list& given, const Any& fallback) {
  // Each of the given parts can go to one part of the result, so that no two of those share memory.
  auto claim = [&](auto fits) {
    for (Py_ssize_t at = 0, size = NB_LIST_GET_SIZE(given.ptr()); at < size; at++) {
      PyObject* part = NB_LIST_GET_ITEM(given.ptr(), at);
      if (part != Py_None && fits(part)) return !PyList_SetItem(given.ptr(), at, nb::none().release().ptr());
    }
    return false;
  };
  auto ours = [&](PyObject* dict) { return claim([&](PyObject* part) { return part == dict; }); };
  auto leaf = [&](PyObject* value) -> nb::object {
    if (!is_plain_array(value)) return fallback(nb::handle(value));
    if (claim([&](PyObject* part) { return part == value; })) return {};
    PyObject* base = PyArray_BASE(as_array(root_of(value)));
    bool constant = base && PyBytes_CheckExact(base) && 2 * size_of(value) >= size_t(PyBytes_Size(base));
    if (constant || (exclusive(value) && !is_small_view(value))) return {};
    const char* begin = PyArray_BYTES(as_array(value));
    bool most_of_given = claim([&](PyObject* part) {
      if (!is_array(part) || 2 * size_of(value) < size_of(part)) return false;
      const char* from = PyArray_BYTES(as_array(part));
      return from <= begin && begin + size_of(value) <= from + size_of(part);
    });
    return most_of_given ? nb::object() : copy_array(value);
  };
  PyObject* result = PyList_GetItem(box.ptr(), 0);
  if (!result) throw nb::python_error();
  nb::object made = replace_leaves(result, leaf, ours, 0);
  return nb::borrow<Any>(made.is_valid() ? made.ptr() : result);
}

nb::list compact(const nb::list& elements, const Any& fallback) {
  auto ours = [](PyObject*) { return false; };
  auto leaf = [&](PyObject* value) -> nb::object {
    if (!is_plain_array(value)) return fallback(nb::handle(value));
    return is_small_view(value) ? copy_array(value) : nb::object();
  };
  nb::list out;
  for (nb::handle element : elements) {
    nb::object made = replace_leaves(element.ptr(), leaf, ours, 0);
    out.append(made.is_valid() ? nb::handle(made) : element);
  }
  return out;
}

size_t bytes_in(PyObject* element, const Any& fallback, int depth) {
  constexpr size_t kObject = 32;
  if (PyBytes_CheckExact(element)) return kObject + size_t(PyBytes_Size(element));
  if (is_scalar(element) && !PyUnicode_CheckExact(element)) return kObject;
  if (is_plain_array(element)) return size_of(element);
  bool dict = PyDict_CheckExact(element);
  if (depth == kMostDepth || !(dict || PyTuple_Check(element))) return nb::cast<size_t>(fallback(nb::handle(element)));
  size_t total = 0;
  PyObject *key, *value;
  for (Py_ssize_t at = 0; dict && PyDict_Next(element, &at, &key, &value);) total += bytes_in(value, fallback, depth + 1);
  for (Py_ssize_t at = 0; !dict && at < PyTuple_Size(element); at++) total += bytes_in(PyTuple_GetItem(element, at), fallback, depth + 1);
  return total;
}

Binder binder([](nb::module_& m) {
  m.def("own", own_all, "elements"_a, "sole"_a, "lent"_a, "fallback"_a,
        "Elements that share no array with anything. If the list is the `sole` holder of its elements, arrays that "
        "nothing else refers to, and views of the `lent` arrays, are not copied.");
  m.def("parts_of", parts_of, "element"_a.none(), "The arrays and dicts in it.");
  m.def("detach", detach, "box"_a, "given"_a, "fallback"_a,
        "The one item of a list that alone holds it, with copies of whatever its maker could still change. "
        "It may keep the parts that its maker was `given`, and takes them off that list.");
  m.def("bytes_in", [](const Any& element, const Any& fallback) { return bytes_in(element.ptr(), fallback, 0); },
        "element"_a.none(), "fallback"_a, "About how much memory it holds.");
  m.def("compact", compact, "elements"_a, "fallback"_a, "The elements, with copies in place of views of far larger arrays.");
});

}  // namespace
}  // namespace plait::py
