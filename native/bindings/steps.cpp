// The steps of augment, and the kernels that run them.
#include <nanobind/stl/array.h>

#include "bindings/python.h"
#include "steps/augment.h"

namespace plait::py {
namespace {

using namespace augment;
using Pair = std::pair<double, double>;
using Size = std::pair<i64, i64>;
using Numbers = std::vector<double>;

Range range(Pair pair) { return {pair.first, pair.second}; }

// Moves the boxes where they are. Each picture's sides become those of its result.
Array move_boxes(const Recipe& recipe, const Array& keys, const Array& sides, const Array& corners, const Array& splits) {
  size_t rows = keys.size(), count = corners.size() / 4;
  if (sides.size() != 2 * rows || splits.size() != rows + 1) throw nb::value_error("the arrays have different rows");
  i64 *size = sides.ints(), *bounds = splits.ints();
  check_positions(bounds, rows + 1, count + 1);
  Array kept = new_array(NPY_BOOL, {npy_intp(count)});
  std::fill_n(kept.data(), count, true);
  for (size_t row = 0; row < rows; row++, size += 2) {
    if (size[0] < 1 || size[1] < 1 || bounds[row + 1] < bounds[row]) throw nb::value_error("a picture is empty, or the splits go back");
    Boxes boxes(size[0], size[1], corners.values<double>(NPY_FLOAT64) + 4 * bounds[row], kept.data() + bounds[row], size_t(bounds[row + 1] - bounds[row]));
    recipe.apply(boxes, keys.words()[row]);
    size[0] = boxes.height(), size[1] = boxes.width();
  }
  return kept;
}

void bind_settings(nb::module_& m) {
  nb::enum_<Interpolation>(m, "Interpolation").value("nearest", Interpolation::Nearest).value("bilinear", Interpolation::Bilinear).value("bicubic", Interpolation::Bicubic);
  nb::enum_<Padding>(m, "PadMode").value("constant", Padding::Constant).value("edge", Padding::Edge).value("reflect", Padding::Reflect).value("symmetric", Padding::Symmetric);
  nb::class_<Resampling>(m, "Resampling").def(nb::init<Interpolation, bool>(), "interpolation"_a, "antialias"_a);
  nb::class_<Fill>(m, "Fill").def(nb::init<Numbers, std::optional<double>>(), "picture"_a, "mask"_a.none());
  nb::class_<Axes>(m, "Axes").def(nb::init<bool, bool, bool>(), "frames"_a, "mask"_a, "planar"_a);
}

void bind_geometry(nb::class_<augment::Step>& step) {
  step.def_static("resize", [](Size size, Resampling how) { return augment::resize(size.first, size.second, how); }, "size"_a, "how"_a)
      .def_static("resize_by_side", resize_by_side, "shorter"_a, "longest"_a, "how"_a)
      .def_static("random_scale", [](Pair factor) { return random_scale(range(factor)); }, "factor"_a)
      .def_static("center_crop", [](Size size, Fill fill) { return center_crop(size.first, size.second, fill); }, "size"_a, "fill"_a)
      .def_static("random_crop", [](Size size, std::array<i64, 4> margins, bool pad_if_needed, Padding padding, Fill fill) {
        return random_crop(size.first, size.second, margins, pad_if_needed, padding, fill);
      }, "size"_a, "margins"_a, "pad_if_needed"_a, "padding"_a, "fill"_a)
      .def_static("random_resized_crop", [](Size size, Pair scale, Pair ratio, Resampling how) {
        return random_resized_crop(size.first, size.second, range(scale), range(ratio), how);
      }, "size"_a, "scale"_a, "ratio"_a, "how"_a)
      .def_static("random_flip", random_flip, "across"_a, "probability"_a)
      .def_static("random_clip", random_clip, "frames"_a, "stride"_a)
      .def_static("random_affine", [](Pair degrees, Pair translate, Pair scale, Pair shear_x, Pair shear_y, std::optional<Pair> centre, Interpolation interpolation, Fill fill) {
        return random_affine({range(degrees), translate, range(scale), range(shear_x), range(shear_y), centre}, interpolation, fill);
      }, "degrees"_a, "translate"_a, "scale"_a, "shear_x"_a, "shear_y"_a, "centre"_a.none(), "interpolation"_a, "fill"_a);
}

void bind_colours(nb::class_<augment::Step>& step) {
  step.def_static("color_jitter", [](std::array<std::optional<Pair>, 4> pairs) {
        std::array<std::optional<Range>, 4> ranges;
        for (size_t i = 0; i < 4; i++) ranges[i] = pairs[i] ? std::optional(range(*pairs[i])) : std::nullopt;
        return color_jitter(ranges);
      }, "ranges"_a)
      .def_static("random_grayscale", random_grayscale, "probability"_a)
      .def_static("random_solarize", random_solarize, "threshold"_a, "probability"_a)
      .def_static("gaussian_blur", [](Size size, Pair sigma) { return gaussian_blur(size.first, size.second, range(sigma)); }, "size"_a, "sigma"_a)
      .def_static("random_erasing", [](double probability, Pair scale, Pair ratio, Numbers values) {
        return random_erasing(probability, range(scale), range(ratio), values);
      }, "probability"_a, "scale"_a, "ratio"_a, "values"_a)
      .def_static("rand_augment", rand_augment, "operations"_a, "magnitude"_a, "bins"_a, "interpolation"_a, "fill"_a)
      .def_static("trivial_augment_wide", trivial_augment_wide, "bins"_a, "interpolation"_a, "fill"_a)
      .def_static("normalize", [](Numbers mean, Numbers deviation, bool planar, const Any& dtype) {
        return normalize(mean, deviation, planar, format_of(dtype));
      }, "mean"_a, "deviation"_a, "planar"_a, "dtype"_a, "The dtype must outlive all that is made of the step.");
}

void bind_sound(nb::class_<augment::Step>& step) {
  step.def_static("random_excerpt", random_excerpt, "samples"_a)
      .def_static("random_gain", [](Pair decibels) { return random_gain(range(decibels)); }, "decibels"_a)
      .def_static("spec_augment", spec_augment, "mels"_a, "frames"_a, "count"_a, "fill"_a)
      .def_static("log_mel", [](u32 rate, size_t hop, bool centred, Padding padding, float epsilon, const Array& window, const Array& filters) {
        const float *taper = window.values<float>(NPY_FLOAT32), *weights = filters.values<float>(NPY_FLOAT32);
        size_t bins = window.size() / 2 + 1;
        if (!window.size() || !hop || filters.size() % bins) throw nb::value_error("the filters do not fit the window");
        MelSettings settings{rate, hop, centred, padding, epsilon, {taper, taper + window.size()}, {}};
        for (size_t at = 0; at < filters.size(); at += bins) settings.filters.emplace_back(weights + at, weights + at + bins);
        return log_mel(std::move(settings));
      }, "sample_rate"_a, "hop"_a, "centred"_a, "padding"_a, "epsilon"_a, "window"_a, "filters"_a);
}

Binder binder([](nb::module_& m) {
  bind_settings(m);
  nb::class_<augment::Step> step(m, "Step");
  bind_geometry(step), bind_colours(step), bind_sound(step);
  step.def_static("random_apply", random_apply, "steps"_a, "probability"_a);
  nb::class_<Recipe>(m, "Recipe")
      .def(nb::init<std::vector<augment::Step>, u64, std::optional<u64>>(), "steps"_a, "first_number"_a, "view"_a.none())
      .def_prop_ro("keeps_a_span", [](const Recipe& self) { return !self.steps.empty() && self.steps[0].span; }, "Whether the first step does.")
      .def("span", [](const Recipe& self, u64 key, size_t length) {
        augment::Span span = self.steps.at(0).span(self.draws(key, 0), length);
        return std::tuple(span.first, span.count, span.stride);
      }, "key"_a, "length"_a, "The first, count and stride of the samples or frames that it keeps.")
      .def("move_boxes", move_boxes, "keys"_a, "sides"_a, "corners"_a, "row_splits"_a, "Changes the sides and corners, and says which boxes stay.");
  m.def("augment_picture", [](const Recipe& recipe, const Array& keys, Axes axes, Axes first) -> AnyKernel {
    return std::make_unique<Augment>(recipe, keys.words(), axes, first, false);
  }, "recipe"_a, "keys"_a, "axes"_a, "first_axes"_a, nb::keep_alive<0, 1>(), nb::keep_alive<0, 2>());
  m.def("augment_sound", [](const Recipe& recipe, const Array& keys, bool spectrogram) -> AnyKernel {
    return std::make_unique<Augment>(recipe, keys.words(), std::nullopt, Axes{}, spectrogram);
  }, "recipe"_a, "keys"_a, "spectrogram"_a, nb::keep_alive<0, 1>(), nb::keep_alive<0, 2>());
  m.def("measure", [](Axes axes) -> AnyKernel { return std::make_unique<Measure>(axes); }, "axes"_a);
});

}  // namespace
}  // namespace plait::py
