// Reading WAV files.
#include "kernels/sounds.h"

#include "bindings/python.h"
#include "formats/wav.h"

namespace plait::py {
namespace {

std::optional<WavLayout> find(const nb::typed<nb::callable, nb::bytes(u64, size_t)>& peek, u64 size) {
  nb::bytes last;
  return find_wav([&](u64 offset, size_t count) { return view(last = nb::cast<nb::bytes>(peek(offset, count))); }, size);
}

Array samples(const WavLayout& layout, const nb::bytes& stored, bool mono) {
  if (!layout.linear()) throw nb::value_error("the samples are compressed");
  Bytes from = view(stored);
  size_t count = from.size / layout.sample_bytes();
  Array out = new_array(NPY_FLOAT32, {npy_intp(count), npy_intp(mono ? 1 : layout.channels)});
  float* to = out.values<float>(NPY_FLOAT32);
  nb::gil_scoped_release release;
  wav_samples(layout, from.data, count, mono, to);
  return out;
}

Binder binder([](nb::module_& m) {
  nb::class_<WavLayout>(m, "WavLayout")
      .def_ro("kind", &WavLayout::kind).def_ro("channels", &WavLayout::channels).def_ro("rate", &WavLayout::rate)
      .def_ro("block", &WavLayout::block).def_ro("width", &WavLayout::width).def_ro("big_endian", &WavLayout::big_endian)
      .def_ro("start", &WavLayout::start).def_ro("length", &WavLayout::length).def_ro("cut", &WavLayout::cut)
      .def_prop_ro("linear", &WavLayout::linear)
      .def("samples", samples, "stored"_a, "mono"_a);
  m.def("find_wav", find, "peek"_a, "size"_a);
  m.def("decode_wav", [](u32 rate, u32 most_rate, bool mono) -> AnyKernel { return std::make_unique<DecodeWav>(rate, most_rate, mono); },
        "rate"_a, "most_rate"_a, "mono"_a, "A rate of 0 is the sound's own.");
});

}  // namespace
}  // namespace plait::py
