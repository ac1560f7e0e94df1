// Decoding, cropping and resizing pictures into the rows of a batch.
#include "jpeg.h"
#include "python.h"

namespace plait::py {
namespace {

// A row of the float64 array that says which part of a picture is wanted. For a JPEG, `reduction` is the scale to
// decode it at, and the rest is in pixels of that scale.
struct View {
  double top, left, height, width, mirrored, reduction;

  Window window() const { return {i64(top), i64(left), i64(std::ceil(height)), i64(std::ceil(width))}; }
  bool within(double rows, double columns) const {
    return top >= 0 && left >= 0 && height > 0 && width > 0 && top + height <= rows && left + width <= columns;
  }
};

constexpr npy_intp kViewSize = sizeof(View) / sizeof(double);
// Decoding a byte of a JPEG takes about as long as copying this many.
constexpr u64 kJpegCost = 64;

struct Task {
  Bytes jpeg;  // or else the region is of an array
  View view;
  Region region;
  Canvas canvas;
  size_t channels, item_bytes;
  void (*resize)(const Region&, const Canvas&, size_t channels);  // null for nearest neighbour

  void run() const {
    Region from = region;
    std::optional<JpegPart> part;
    if (jpeg.data) {
      part.emplace(jpeg, view.window(), unsigned(view.reduction), channels);
      from.data = part->data(), from.stride = part->stride();
    }
    resize ? resize(from, canvas, channels) : resize_nearest(from, canvas, channels * item_bytes);
  }
};

Task plan(nb::handle source, const View& view, nb::handle target, bool nearest) {
  PyArrayObject* out = as_array(target.ptr());
  if (!is_array(target.ptr()) || PyArray_NDIM(out) < 2 || !PyArray_ISCARRAY(out) || !PyArray_SIZE(out) || PyDataType_REFCHK(PyArray_DESCR(out))) {
    throw nb::type_error("a target must be a contiguous, writable picture");
  }
  Canvas canvas{static_cast<u8*>(PyArray_DATA(out)), size_t(PyArray_DIM(out, 0)), size_t(PyArray_DIM(out, 1)), view.mirrored != 0};
  size_t channels = size_t(PyArray_SIZE(out)) / (canvas.height * canvas.width), item = size_t(PyArray_ITEMSIZE(out));
  int type = PyArray_TYPE(out);
  auto bilinear = type == NPY_UINT8 ? resize_bilinear<u8> : type == NPY_FLOAT32 ? resize_bilinear<float> : type == NPY_FLOAT64 ? resize_bilinear<double> : nullptr;
  if (!nearest && !bilinear) throw nb::type_error("only uint8, float32 and float64 can be interpolated");
  Task task{{}, view, {nullptr, 0, view.height, view.width}, canvas, channels, item, nearest ? nullptr : bilinear};
  if (nb::isinstance<nb::bytes>(source)) {
    task.jpeg = py::view(nb::borrow<nb::bytes>(source));
    if (type != NPY_UINT8 || !view.within(0xffff, 0xffff) || !(view.reduction >= 1 && view.reduction <= 8)) throw nb::value_error("not a view of a JPEG");
    return task;
  }
  PyArrayObject* in = as_array(source.ptr());
  if (!is_array(source.ptr()) || PyArray_NDIM(in) < 2 || !PyArray_ISCARRAY_RO(in) || !PyArray_EquivTypes(PyArray_DESCR(in), PyArray_DESCR(out))) {
    throw nb::type_error("a source must be bytes, or a contiguous picture with its target's dtype");
  }
  size_t rows = size_t(PyArray_DIM(in, 0)), columns = size_t(PyArray_DIM(in, 1));
  if (!view.within(double(rows), double(columns)) || size_t(PyArray_SIZE(in)) != rows * columns * channels) {
    throw nb::value_error("the view or the channels do not fit the picture");
  }
  task.region.stride = columns * channels * item;
  task.region.data = static_cast<const u8*>(PyArray_DATA(in)) + size_t(view.top) * task.region.stride + size_t(view.left) * channels * item;
  return task;
}

Started render(const nb::list& source_list, const Array& views, const nb::list& target_list, bool nearest) {
  nb::tuple sources(source_list), targets(target_list);
  size_t rows = sources.size();
  if (targets.size() != rows || views.size() != rows * kViewSize) throw nb::value_error("sources, views and targets differ in length");
  const View* wanted = views.values<View>(NPY_FLOAT64);
  std::vector<Task> tasks;
  u64 cost = 0;
  for (size_t row = 0; row < rows; row++) {
    const Task& task = tasks.emplace_back(plan(sources[row], wanted[row], targets[row], nearest));
    u64 pixels = task.region.rows() * task.region.columns() + task.canvas.height * task.canvas.width;
    cost += task.jpeg.size * kJpegCost + pixels * task.channels * task.item_bytes;
  }
  return start_rows(rows, cost, nb::none(), nb::make_tuple(sources, targets), [tasks = std::move(tasks)](size_t row) {
    try {
      tasks[row].run();
    } catch (DataError& error) {
      error.record = i64(row);
      throw;
    }
  });
}

Array probe_jpegs(const nb::list& encoded) {
  Array sizes = new_array(NPY_INT64, {npy_intp(encoded.size()), 2});
  i64* out = sizes.ints();
  for (nb::handle data : encoded) {
    JpegSize size = probe_jpeg(view(nb::cast<nb::bytes>(data))).value_or(JpegSize{0, 0});
    *out++ = size.height;
    *out++ = size.width;
  }
  return sizes;
}

using Pair = std::pair<double, double>;

Array crop_views(const Array& keys, const Array& sizes, std::pair<i64, i64> size, std::optional<Pair> scale, Pair ratio, bool flip) {
  if (sizes.size() != 2 * keys.size()) throw nb::value_error("keys and sizes differ in length");
  Array out = new_array(NPY_FLOAT64, {npy_intp(keys.size()), kViewSize});
  View* views = out.values<View>(NPY_FLOAT64);
  for (size_t row = 0; row < keys.size(); row++) {
    u64 key = keys.words()[row];
    i64 height = sizes.ints()[2 * row], width = sizes.ints()[2 * row + 1];
    if (height < (scale ? 1 : size.first) || width < (scale ? 1 : size.second)) throw nb::value_error("a picture is too small");
    Window window = scale ? draw_window(key, height, width, {scale->first, scale->second}, {ratio.first, ratio.second})
                          : place_window(key, height, width, size.first, size.second);
    views[row] = {double(window.top), double(window.left), double(window.height), double(window.width), double(flip && draw_flip(key)), 1};
  }
  return out;
}

Binder binder([](nb::module_& m) {
  m.def("link_jpeg", [](const nb::str& path) { return link_jpeg(from_text(path)); }, "shared_object"_a);
  m.def("probe_jpegs", probe_jpegs, "encoded"_a, "The height and width of each JPEG that `render` can decode, and zeros for anything else.");
  m.def("crop_views", crop_views, "keys"_a, "sizes"_a, "size"_a, "scale"_a.none(), "ratio"_a, "flip"_a);
  m.def("render", render, "sources"_a, "views"_a, "targets"_a, "nearest"_a,
        "Starts resizing a view of each array or JPEG into its target. A view is top, left, height, width, mirrored, reduction.");
});

}  // namespace
}  // namespace plait::py
