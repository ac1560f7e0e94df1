// Decoding, cropping and resizing pictures into the rows of a batch.
#include "bindings/python.h"
#include "formats/jpeg.h"
#include "formats/picture_job.h"

namespace plait::py {
namespace {

// A row of the float64 array that says which part of a picture is wanted.
struct View {
  double top, left, height, width, mirrored;

  bool within(double rows, double columns) const {
    return top >= 0 && left >= 0 && height > 0 && width > 0 && top + height <= rows && left + width <= columns;
  }
};

constexpr npy_intp kViewSize = sizeof(View) / sizeof(double);

struct Task {
  Bytes jpeg;  // or else the region is of an array
  View view;
  Region region;
  Canvas canvas;
  size_t channels, item_bytes;
  void (*resize)(const Region&, const Canvas&, size_t channels);  // null for nearest neighbour

  void run() const {
    if (jpeg.data) render_jpeg_window(jpeg, {i64(view.top), i64(view.left), i64(region.rows()), i64(region.columns())}, canvas, channels, !resize);
    else if (resize) resize(region, canvas, channels);
    else resize_nearest(region, canvas, channels * item_bytes);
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
    if (type != NPY_UINT8 || !view.within(0xffff, 0xffff)) throw nb::value_error("not a view of a JPEG");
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
    JpegHeader header = probe_jpeg(view(nb::cast<nb::bytes>(data))).value_or(JpegHeader{0, 0});
    *out++ = header.height;
    *out++ = header.width;
  }
  return sizes;
}

Started render_whole_jpeg(const nb::bytes& encoded, const Array& target) {
  std::optional<JpegHeader> header = probe_jpeg(view(encoded));
  Shape shape = target.shape();
  if (!header || shape.size() != 3 || !target.size()) throw nb::value_error("not a JPEG and a picture");
  Canvas canvas{target.values<u8>(NPY_UINT8), size_t(shape[0]), size_t(shape[1]), false};
  // At no cost it would run on the spot, with the GIL held.
  return start_rows(1, UINT32_MAX, nb::none(), nb::make_tuple(encoded, target),
                    [=, data = view(encoded)](size_t) { render_jpeg(data, *header, canvas, size_t(shape[2])); });
}

// `recipe` is a plait._ops.transform.random_crop.Recipe.
Cropper cropper_of(nb::handle recipe) {
  auto range = [](nb::handle pair) { return Range{nb::cast<double>(pair[0]), nb::cast<double>(pair[1])}; };
  nb::object size = recipe.attr("size"), scale = recipe.attr("scale");
  return {nb::cast<i64>(size[0]), nb::cast<i64>(size[1]), scale.is_none() ? std::nullopt : std::optional(range(scale)),
          range(recipe.attr("ratio")), nb::cast<bool>(recipe.attr("flip"))};
}

Array crop_views(const Any& recipe, const Array& keys, const Array& sizes) {
  if (sizes.size() != 2 * keys.size()) throw nb::value_error("keys and sizes differ in length");
  Cropper cropper = cropper_of(recipe);
  Array out = new_array(NPY_FLOAT64, {npy_intp(keys.size()), kViewSize});
  View* views = out.values<View>(NPY_FLOAT64);
  for (size_t row = 0; row < keys.size(); row++) {
    i64 height = sizes.ints()[2 * row], width = sizes.ints()[2 * row + 1];
    if (!cropper.fits(height, width)) throw nb::value_error("a picture is too small");
    Window window = cropper.draw(keys.words()[row], height, width);
    views[row] = {double(window.top), double(window.left), double(window.height), double(window.width), double(window.mirrored)};
  }
  return out;
}

Started read_pictures(const Any& source, const nb::str& feature, const Array& out, u64 most_pixels, std::optional<std::pair<Any, Array>> crop) {
  auto [records, keep] = records_of(source);
  Shape shape = out.shape();
  if (shape.size() != 4 || !out.size() || size_t(shape[0]) != records->size() || (crop && crop->second.size() != records->size())) {
    throw nb::value_error("the batch or the keys do not fit the records");
  }
  PictureJob::Batch batch{out.values<u8>(NPY_UINT8), size_t(shape[1]), size_t(shape[2]), size_t(shape[3])};
  auto job = std::make_unique<PictureJob>(*records, from_text(feature), batch, most_pixels,
                                          crop ? std::optional(cropper_of(crop->first)) : std::nullopt, crop ? crop->second.words() : nullptr);
  auto finish = [done = job.get()]() -> nb::object {
    nb::dict left;
    for (size_t row = 0; row < done->left.size(); row++) {
      if (done->left[row]) left[nb::int_(row)] = to_bytes(bytes_of(*done->left[row]));
    }
    return left;
  };
  return std::make_unique<Pending>(std::move(job), nb::make_tuple(keep, out, crop ? nb::object(crop->second) : nb::none()), finish);
}

Binder binder([](nb::module_& m) {
  m.def("link_jpeg", [](const nb::str& path) { return link_jpeg(from_text(path)); }, "shared_object"_a);
  m.def("probe_jpegs", probe_jpegs, "encoded"_a, "The height and width of each JPEG that `render` can decode, and zeros for anything else.");
  m.def("crop_views", crop_views, "recipe"_a, "keys"_a, "sizes"_a);
  m.def("render_jpeg", render_whole_jpeg, "encoded"_a, "target"_a, "Starts decoding a JPEG at its target's size.");
  m.def("read_pictures", read_pictures, "records"_a, "feature"_a, "out"_a, "most_pixels"_a, "crop"_a.none(),
        "Starts decoding a feature's JPEGs into a batch; `crop` is a recipe and each row's key. The result has the bytes "
        "of each row that was left unwritten, by its number.");
  m.def("render", render, "sources"_a, "views"_a, "targets"_a, "nearest"_a,
        "Starts resizing a view of each array or JPEG into its target. A view is top, left, height, width, mirrored.");
});

}  // namespace
}  // namespace plait::py
