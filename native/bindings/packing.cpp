// `pack`: measuring documents, fitting them into rows, and writing the rows.
#include "kernels/packing.h"

#include <algorithm>

#include "bindings/python.h"

namespace plait::py {
namespace {

// Whether it is a plain, contiguous array of this dtype, with these axes after its first.
bool is_document(PyObject* object, PyArray_Descr* dtype, const Shape& inner) {
  if (!PyArray_CheckExact(object)) return false;
  PyArrayObject* array = as_array(object);
  return size_t(PyArray_NDIM(array)) == inner.size() + 1 && PyArray_IS_C_CONTIGUOUS(array) &&
         std::equal(inner.begin(), inner.end(), PyArray_DIMS(array) + 1) &&
         (PyArray_DESCR(array) == dtype || PyArray_EquivTypes(PyArray_DESCR(array), dtype));
}

std::optional<Array> measure_documents(const nb::list& documents, const Array& like) {
  Shape inner = like.shape();
  Array lengths = new_array(NPY_INT64, {npy_intp(documents.size())});
  i64* length = lengths.ints();
  for (Py_ssize_t at = 0, count = Py_ssize_t(lengths.size()); at < count; at++) {
    PyObject *document = NB_LIST_GET_ITEM(documents.ptr(), at), *coming = NB_LIST_GET_ITEM(documents.ptr(), std::min(at + 16, count - 1));
    if (PyArray_CheckExact(coming)) PLAIT_PREFETCH(PyArray_DIMS(as_array(coming)));
    if (!is_document(document, like.dtype(), inner)) return {};
    length[at] = PyArray_DIM(as_array(document), 0);
  }
  return lengths;
}

Started fit(const Array& sizes, i32 length, u32 run) {
  const i32* from = sizes.values<i32>(NPY_INT32);
  size_t count = sizes.size();
  if (!run || length < 1 || std::any_of(from, from + count, [=](i32 size) { return size < 0 || size > length; })) {
    throw nb::value_error("the sizes do not fit the rows");
  }
  Array order = new_array(NPY_UINT32, {npy_intp(count)}), placed = new_array(NPY_UINT8, {npy_intp(count)});
  auto fit_run = [=, numbers = order.values<u32>(NPY_UINT32), marks = placed.data()](size_t number) {
    size_t start = number * run;
    fit_documents(from + start, u32(std::min<size_t>(run, count - start)), length, numbers + start, marks + start);
  };
  return start_rows((count + run - 1) / run, 64 * count, nb::make_tuple(order, placed), sizes, fit_run);
}

// One leaf of some documents: a list of arrays, or the pair of their joined values and row splits.
class Documents {
 public:
  Documents(nb::handle given, PyArray_Descr* dtype, const Shape& inner, size_t step) : dtype_(dtype), inner_(inner), step_(step) {
    if (PyList_Check(given.ptr())) {
      list_ = given.ptr();
      return;
    }
    auto [values, splits] = nb::cast<std::pair<Array, Array>>(given);
    if (!is_document(values.ptr(), dtype, inner)) throw nb::type_error("the values do not fit the rows");
    values_ = values.raw(), splits_ = splits.ints(), count_ = i64(splits.size()) - 1;
  }

  const u8* find(i64 number, i64 start, i64 size) const {
    PyArrayObject* array = values_;
    i64 first = 0, last = -1;
    if (list_) {
      PyObject* document = number >= 0 && number < NB_LIST_GET_SIZE(list_) ? NB_LIST_GET_ITEM(list_, number) : nullptr;
      if (document && is_document(document, dtype_, inner_)) last = PyArray_DIM(array = as_array(document), 0);
    } else if (number >= 0 && number < count_) {
      first = splits_[number], last = splits_[number + 1];
    }
    if (first < 0 || last < first || last > PyArray_DIM(array, 0) || start < 0 || start > last - first - size) {
      throw nb::value_error("a document has changed since pack measured it");
    }
    return static_cast<const u8*>(PyArray_DATA(array)) + size_t(first + start) * step_;
  }

 private:
  PyArray_Descr* dtype_;
  Shape inner_;
  size_t step_;
  PyObject* list_ = nullptr;
  PyArrayObject* values_ = nullptr;
  const i64* splits_ = nullptr;
  i64 count_ = 0;
};

// Each source has a `Documents` for each leaf, and must not change until the job is done. A segment is the number of a
// source, that of a document in it, a start and a size. Each pad has the dtype and shape of one position of its leaf.
Started write_packed(const nb::list& sources, const Array& segments, const Array& bounds, i32 length, const std::vector<Array>& pads,
                     const std::vector<bool>& pads_starts) {
  size_t count = segments.size() / 4, width = pads.size();
  if (!bounds.size() || length < 1 || pads_starts.size() != width) throw nb::value_error("the rows are ill-formed");
  PackedRows rows{size_t(length), {}, nullptr, nullptr, {bounds.ints(), bounds.ints() + bounds.size()}, std::vector<size_t>(count), {}};
  rows.values.resize(count * width);
  auto* table = reinterpret_cast<const i64(*)[4]>(segments.ints());
  npy_intp height = npy_intp(bounds.size()) - 1;
  if (rows.bounds[0] || rows.bounds.back() != count || !std::is_sorted(rows.bounds.begin(), rows.bounds.end())) {
    throw nb::value_error("the bounds do not fit the segments");
  }
  for (npy_intp row = 0; row < height; row++) {
    i64 room = length;
    for (size_t at = rows.bounds[row]; at < rows.bounds[row + 1]; room -= table[at++][3]) {
      if (table[at][3] < 1 || table[at][3] > room || u64(table[at][0]) >= sources.size()) throw nb::value_error("a segment does not fit its row");
      rows.sizes[at] = size_t(table[at][3]);
    }
  }
  nb::list outs;
  u64 cost = 8;
  for (size_t leaf = 0; leaf < width; leaf++) {
    const Array& pad = pads[leaf];
    if (PyDataType_REFCHK(pad.dtype())) throw nb::type_error("objects cannot be packed");
    Shape inner = pad.shape(), shape{height, length};
    shape.insert(shape.end(), inner.begin(), inner.end());
    Array out = new_array(pad.dtype(), shape);
    outs.append(out);
    std::string number(reinterpret_cast<const char*>(pad.data()), pad.size() ? pad.nbytes() / pad.size() : 0);
    rows.leaves.push_back({out.data(), number, pad.nbytes(), pads_starts[leaf]});
    cost += pad.nbytes();
    std::vector<Documents> found;
    for (nb::handle source : sources) found.emplace_back(nb::object(source[leaf]), pad.dtype(), inner, pad.nbytes());
    for (size_t at = 0; at < count; at++) rows.values[at * width + leaf] = found[size_t(table[at][0])].find(table[at][1], table[at][2], table[at][3]);
  }
  for (i32** ids : {&rows.segment_ids, &rows.position_ids}) {
    Array out = new_array(NPY_INT32, {height, length});
    outs.append(out);
    *ids = out.values<i32>(NPY_INT32);
  }
  return start_rows(size_t(height), cost * u64(length) * u64(height), outs, sources, [rows = std::move(rows)](size_t row) { rows.write(row); });
}

Binder binder([](nb::module_& m) {
  m.def("measure_documents", measure_documents, "documents"_a, "like"_a,
        "Their lengths, or None unless all are contiguous arrays of positions like this one.");
  m.def("fit_documents", fit, "sizes"_a, "length"_a, "run"_a, "Gives each one's number in its run, row by row, and how it is placed.");
  m.def("write_packed", write_packed, "sources"_a, "segments"_a, "bounds"_a, "length"_a, "pads"_a, "pads_starts"_a);
});

}  // namespace
}  // namespace plait::py
