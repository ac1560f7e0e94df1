// Gathering, stacking and padding rows. Each returns None for input that it does not handle,
// such as arrays of objects, which Python then converts or treats with NumPy.
#include <algorithm>

#include "bindings/python.h"
#include "kernels/pad.h"
#include "runtime/copy.h"

namespace plait::py {
namespace {

using MaybeStarted = std::optional<Started>;

bool plain(PyArrayObject* array) { return !PyDataType_REFCHK(PyArray_DESCR(array)) && PyArray_TYPE(array) != NPY_VSTRING; }

bool same_dtype(PyArray_Descr* a, PyArray_Descr* b) { return a == b || PyArray_EquivTypes(a, b); }

MaybeStarted gather(const Array& source, const Array& positions) {
  Shape shape = source.shape();
  if (shape.empty() || !plain(source.raw())) return {};
  size_t size = size_t(PyArray_ITEMSIZE(source.raw())), rows = positions.size();
  for (int axis = int(shape.size()); --axis; size *= size_t(shape[axis])) {
    if (shape[axis] > 1 && size_t(PyArray_STRIDE(source.raw(), axis)) != size) return {};
  }
  const i64* at = positions.ints();
  check_positions(at, rows, u64(shape[0]));
  shape[0] = npy_intp(rows);
  Array out = new_array(source.dtype(), shape);
  auto copy = [=, from = source.data(), to = out.data(), stride = PyArray_STRIDE(source.raw(), 0)](size_t row) {
    if (row + 8 < rows) PLAIT_PREFETCH(from + at[row + 8] * stride);
    if (size == 8) store(to + 8 * row, load<u64>(from + at[row] * stride));
    else if (size == 4) store(to + 4 * row, load<u32>(from + at[row] * stride));
    else copy_row(to + row * size, from + at[row] * stride, size);
  };
  return start_rows(rows, rows * (size + 16), out, nb::make_tuple(source, positions), copy);
}

// `limits` has each axis's padded length, or -1 for the longest. With no `fill`, shapes must be equal.
MaybeStarted collate(const nb::list& list, std::optional<std::vector<i64>> limits, std::optional<nb::bytes> fill) {
  nb::tuple rows(list);
  size_t count = rows.size();
  if (!count || !is_array(rows[0].ptr())) return {};
  PyArrayObject* first = as_array(rows[0].ptr());
  size_t rank = size_t(PyArray_NDIM(first)), item = size_t(PyArray_ITEMSIZE(first));
  if (!plain(first) || !item || (limits && limits->size() != rank) || (fill && fill->size() != item)) return {};

  std::vector<i64> padded(rank, 0), shapes;
  std::vector<const u8*> sources;
  shapes.reserve(count * rank);
  sources.reserve(count);
  for (nb::handle row : rows) {
    PyArrayObject* array = as_array(row.ptr());
    if (!PyArray_CheckExact(row.ptr()) || size_t(PyArray_NDIM(array)) != rank || !PyArray_IS_C_CONTIGUOUS(array) ||
        !same_dtype(PyArray_DESCR(array), PyArray_DESCR(first))) {
      return {};
    }
    for (size_t axis = 0; axis < rank; axis++) {
      i64 length = PyArray_DIM(array, int(axis));
      if (!fill && length != PyArray_DIM(first, int(axis))) return {};
      padded[axis] = std::max(padded[axis], length);
      shapes.push_back(length);
    }
    sources.push_back(static_cast<const u8*>(PyArray_DATA(array)));
  }
  for (size_t axis = 0; limits && axis < rank; axis++) {
    if ((*limits)[axis] < 0) continue;
    if (padded[axis] > (*limits)[axis] || !fill) return {};
    padded[axis] = (*limits)[axis];
  }
  Shape shape{npy_intp(count)};
  shape.insert(shape.end(), padded.begin(), padded.end());
  Array out = new_array(PyArray_DESCR(first), shape);
  Padder padder(padded, fill ? std::string(view(*fill).text()) : std::string(item, 0));
  auto copy = [=, to = out.data(), shapes = std::move(shapes), sources = std::move(sources)](size_t row) {
    padder.pad(sources[row], shapes.data() + row * rank, to + row * padder.row_bytes());
  };
  return start_rows(count, out.nbytes() + 16 * count, out, rows, std::move(copy));
}

MaybeStarted pad_ragged(const Array& values, const Array& splits, i64 width, const nb::bytes& fill) {
  Shape shape = values.shape();
  if (shape.empty() || !splits.size() || !plain(values.raw()) || !PyArray_IS_C_CONTIGUOUS(values.raw()) || !fill.size() ||
      fill.size() != size_t(PyArray_ITEMSIZE(values.raw()))) {
    return {};
  }
  size_t rows = splits.size() - 1, step = fill.size();
  std::vector<i64> at(splits.ints(), splits.ints() + rows + 1);
  for (size_t row = 0; row < rows; row++) {
    if (at[row] < 0 || at[row + 1] < at[row] || at[row + 1] > shape[0] || at[row + 1] - at[row] > width) {
      throw nb::value_error("row_splits do not fit the values");
    }
  }
  for (size_t axis = 1; axis < shape.size(); axis++) step *= size_t(shape[axis]);
  shape[0] = width;
  shape.insert(shape.begin(), npy_intp(rows));
  Array out = new_array(values.dtype(), shape);
  i64 items = i64(step / fill.size());
  Padder padder({width * items}, std::string(view(fill).text()));
  auto copy = [=, from = values.data(), to = out.data(), at = std::move(at)](size_t row) {
    i64 length = (at[row + 1] - at[row]) * items;
    padder.pad(from + size_t(at[row]) * step, &length, to + row * padder.row_bytes());
  };
  return start_rows(rows, out.nbytes() + 16 * rows, out, values, std::move(copy));
}

// The row splits of each batch of `size` rows, from those of all the rows.
Array batch_splits(const Array& splits, size_t size) {
  size_t count = size && splits.size() ? (splits.size() - 1) / size : 0;
  Array out = new_array(splits.dtype(), {npy_intp(count), npy_intp(size + 1)});
  spread(count, size / 2, [=, from = splits.ints(), to = reinterpret_cast<i64*>(out.data())](size_t begin, size_t end) {
    for (size_t batch = begin; batch < end; batch++) {
      const i64* own = from + batch * size;
      std::transform(own, own + size + 1, to + batch * (size + 1), [first = *own](i64 split) { return split - first; });
    }
  });
  return out;
}

Array empty(const Shape& shape, const Any& dtype) {
  PyArray_Descr* descriptor = as_dtype(dtype);
  if (PyDataType_REFCHK(descriptor)) throw nb::type_error("pooled arrays cannot hold objects");
  for (npy_intp length : shape) {
    if (length < 0) throw nb::value_error("a negative length");
  }
  return new_array(descriptor, shape);
}

Binder binder([](nb::module_& m) {
  m.def("gather", gather, "source"_a, "positions"_a);
  m.def("collate", collate, "rows"_a, "limits"_a.none(), "fill"_a.none());
  m.def("pad_ragged", pad_ragged, "values"_a, "row_splits"_a, "width"_a, "fill"_a);
  m.def("batch_splits", batch_splits, "row_splits"_a, "size"_a);
  m.def("empty", empty, "shape"_a, "dtype"_a, "An uninitialised array in recycled memory.");
});

}  // namespace
}  // namespace plait::py
