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

// One leaf of some documents: where each is, with what keeps it there.
struct Documents {
  Documents since(size_t start) const {
    start = std::min(start, places.size());
    return {keep, like, {places.begin() + std::ptrdiff_t(start), places.end()}, copy_of(NPY_INT64, lengths.ints() + start, places.size() - start)};
  }

  nb::object keep;
  Array like;
  std::vector<const u8*> places;
  Array lengths;
};

std::optional<Documents> listed_documents(const nb::list& list, const Array& like) {
  nb::tuple documents(list);
  Py_ssize_t count = Py_ssize_t(documents.size());
  Documents found{documents, like, std::vector<const u8*>(size_t(count)), new_array(NPY_INT64, {count})};
  Shape inner = like.shape();
  i64* length = found.lengths.ints();
  for (Py_ssize_t at = 0; at < count; at++) {
    PyObject *document = NB_TUPLE_GET_ITEM(documents.ptr(), at), *coming = NB_TUPLE_GET_ITEM(documents.ptr(), std::min(at + 16, count - 1));
    if (PyArray_CheckExact(coming)) PLAIT_PREFETCH(PyArray_DIMS(as_array(coming)));
    if (!is_document(document, like.dtype(), inner)) return {};
    length[at] = PyArray_DIM(as_array(document), 0), found.places[size_t(at)] = static_cast<const u8*>(PyArray_DATA(as_array(document)));
  }
  return found;
}

Documents joined_documents(const Array& values, const Array& splits, const Array& like) {
  if (!is_document(values.ptr(), like.dtype(), like.shape())) throw nb::type_error("the values do not fit the rows");
  const i64 *first = checked_splits(splits, splits.size() - 1, size_t(values.shape()[0])), *last = first + splits.size();
  Documents found{values, like, {}, new_array(NPY_INT64, {last - first - 1})};
  size_t step = like.nbytes();
  for (i64* length = found.lengths.ints(); first + 1 < last; first++) found.places.push_back(values.data() + size_t(*first) * step), *length++ = first[1] - *first;
  return found;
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

// Each source has a `Documents` for each leaf. A segment is the number of a source,
// that of a document in it, a start and a size. Each pad has the dtype and shape of one position of its leaf.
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
    std::vector<std::pair<const Documents*, const i64*>> found;
    for (nb::handle source : sources) {
      const Documents& own = nb::cast<const Documents&>(source[leaf]);
      if (!PyArray_EquivTypes(own.like.dtype(), pad.dtype()) || own.like.shape() != inner) throw nb::type_error("the documents do not fit the rows");
      found.emplace_back(&own, own.lengths.ints());
    }
    for (size_t at = 0, step = pad.nbytes(); at < count; at++) {
      auto [source, number, start, size] = table[at];
      auto [own, lengths] = found[size_t(source)];
      if (u64(number) >= own->places.size() || start < 0 || start > lengths[number] - size) throw nb::value_error("a segment lies outside its document");
      rows.values[at * width + leaf] = own->places[size_t(number)] + size_t(start) * step;
    }
  }
  for (i32** ids : {&rows.segment_ids, &rows.position_ids}) {
    Array out = new_array(NPY_INT32, {height, length});
    outs.append(out);
    *ids = out.values<i32>(NPY_INT32);
  }
  auto write = [rows = std::move(rows)](size_t begin, size_t end) { rows.write(begin, end); };
  return start_stretches(size_t(height), cost * u64(length) * u64(height), outs, sources, std::move(write));
}

Binder binder([](nb::module_& m) {
  nb::class_<Documents>(m, "Documents")
      .def_static("listed", listed_documents, "documents"_a, "like"_a, "None unless all are contiguous arrays of positions like this one.")
      .def_static("joined", joined_documents, "values"_a, "splits"_a, "like"_a)
      .def_ro("lengths", &Documents::lengths)
      .def("since", &Documents::since, "start"_a);
  m.def("fit_documents", fit, "sizes"_a, "length"_a, "run"_a, "Gives each one's number in its run, row by row, and how it is placed.");
  m.def("write_packed", write_packed, "sources"_a, "segments"_a, "bounds"_a, "length"_a, "pads"_a, "pads_starts"_a);
});

}  // namespace
}  // namespace plait::py
