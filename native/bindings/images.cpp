// Decoding, cropping and resizing pictures.
#include "bindings/python.h"
#include "formats/exif.h"
#include "formats/jpeg.h"
#include "kernels/pictures.h"

namespace plait::py {
namespace {

using Size = std::pair<i64, i64>;
using Pair = std::pair<double, double>;

AnyKernel draw_window(Size size, std::optional<Pair> scale, Pair ratio, bool flip, const Array& keys) {
  Cropper cropper{size.first, size.second, {}, {ratio.first, ratio.second}, flip};
  if (scale) cropper.scale = {scale->first, scale->second};
  return std::make_unique<DrawWindow>(cropper, keys.words());
}

// The last row and column of the `extent` may count only in part.
Array resized(const Array& picture, Pair extent, Size size, bool nearest, bool mirrored) {
  View from = view_of(picture);
  const i64* sides = from.format.shape;
  if (from.format.rank < 2 || from.format.rank > 3 || !(extent.first > 0 && extent.first <= double(sides[0]) && extent.second > 0 && extent.second <= double(sides[1]))) {
    throw nb::value_error("the extent does not fit the picture");
  }
  Shape shape = picture.shape();
  shape[0] = size.first, shape[1] = size.second;
  Array out = new_array(picture.dtype(), shape);
  Region region{from.bytes.data, from.bytes.size / size_t(sides[0]), extent.first, extent.second};
  nb::gil_scoped_release release;
  if (!resize(region, from.format, {out.data(), size_t(size.first), size_t(size.second), mirrored}, nearest)) throw nb::type_error("the dtype cannot be interpolated");
  return out;
}

bool is_whole_jpeg(const nb::bytes& jpeg, u64 most_pixels) {
  Bytes data = view(jpeg);
  nb::gil_scoped_release release;
  std::optional<JpegHeader> header = probe_jpeg(data);
  if (!header || u64(header->height) * header->width > most_pixels) return false;
  try {
    u8 pixel;
    decode_jpeg(data, *header, {&pixel, 1, 1, false}, 1);
    return true;
  } catch (const DataError&) {
    return false;
  }
}

Binder binder([](nb::module_& m) {
  m.def("link_jpeg", [](const nb::str& path) { return link_jpeg(from_text(path)); }, "shared_object"_a);
  m.def("decodes_scans_itself", decodes_scans_itself);
  m.def("decode_jpeg", [](Size size, i64 channels, u64 most_pixels, bool upright) -> AnyKernel {
    return std::make_unique<DecodeJpeg>(size.first, size.second, channels, most_pixels, upright);
  }, "size"_a, "channels"_a, "most_pixels"_a, "upright"_a = false, "A size of (0, 0) is the picture's own.");
  m.def("is_whole_jpeg", is_whole_jpeg, "jpeg"_a, "most_pixels"_a);
  m.def("exif_orientation", [](const nb::bytes& exif) { return exif_orientation(view(exif)); }, "exif"_a);
  m.def("draw_window", draw_window, "size"_a, "scale"_a.none(), "ratio"_a, "flip"_a, "keys"_a, nb::keep_alive<0, 5>());
  m.def("cut", [](Size size, bool nearest) -> AnyKernel { return std::make_unique<Cut>(size.first, size.second, nearest); }, "size"_a, "nearest"_a);
  m.def("resize", resized, "picture"_a, "extent"_a, "size"_a, "nearest"_a, "mirrored"_a);
});

}  // namespace
}  // namespace plait::py
