// The row program, and the kernels that need no file of their own.
#include <algorithm>

#include "bindings/python.h"
#include "kernels/blend.h"
#include "kernels/inputs.h"

namespace plait::py {
namespace {

// The samples or frames that Python has decoded: so many from `first` on, `stride` apart, and perhaps the very last.
struct DecodedPart : Deferred {
  const u8* fetch(size_t at, size_t wanted, Buffer&) const override {
    size_t number = at + 1 == length && wanted == 1 ? count - 1 : (at - first) / stride;
    if (at < first || number + wanted > count) throw std::logic_error("another part was decoded");
    return bytes.data + number * (bytes.size / count);
  }

  Bytes bytes;
  size_t first, count, stride;
};

// An array, its axis of time, the length of the whole there, the array's first and stride in that, and a sample rate.
using Timed = std::tuple<Array, u32, size_t, size_t, size_t, u32>;

void supply_value(Value& value, nb::handle given) {
  value.state = Value::Supplied;
  if (is_array(given.ptr())) return void(static_cast<View&>(value) = view_of(given));
  auto [array, axis, length, first, stride, rate] = nb::cast<Timed>(given);
  static_cast<View&>(value) = view_of(array);
  value.sample_rate = rate;
  if (axis >= value.format.rank || !stride) throw nb::value_error("the part does not fit its array");
  if (size_t(value.format.shape[axis]) == length) return;
  auto part = std::make_unique<DecodedPart>();
  part->bytes = std::exchange(value.bytes, {}), part->length = length, part->first = first, part->stride = stride;
  part->count = size_t(std::exchange(value.format.shape[axis], i64(length)));
  value.defer(std::move(part));
}

// A program, with the Python objects whose memory it uses.
struct PythonProgram : Program {
  using Program::Program;

  u32 add_kernel(nb::pointer_and_handle<Kernel> kernel, std::vector<u32> inputs, const std::optional<Array>& own_rows) {
    if (own_rows && own_rows->size() != rows) throw nb::value_error("the rows are not the program's");
    held.append(nb::make_tuple(kernel.h, own_rows));
    return add(*kernel.p, std::move(inputs), own_rows ? own_rows->ints() : nullptr);
  }

  size_t want_batch(u32 step, size_t count, const std::optional<Array>& batch) {
    held.append(batch);
    return batch ? want(step, count, batch->data(), format_of(*batch, 1)) : want(step, count, nullptr, {});
  }

  Any made(u32 step, size_t number) {
    Output& output = steps.at(step).outputs.at(number);
    bool own = output.own_batch.data();
    nb::object found = nb::none();
    if (!output.apart.empty() || output.strings.size()) {
      nb::list rows;
      for (size_t row = 0, size = output.format.bytes(); row < output.count; row++) {
        if (!output.apart.empty() && output.apart[row].state == Value::Ready) {
          rows.append(object_of(output.apart[row]));
        } else if (output.strings.size() && (output.strings[row].data || !output.batch)) {
          rows.append(next_bytes(output.strings.data(), row, output.count));
        } else if (own) {
          Value value;
          static_cast<View&>(value) = {{output.batch + row * size, size}, output.format};
          rows.append(object_of(value));
        } else {
          rows.append(nb::none());
        }
      }
      found = rows;
    } else if (own) {
      Shape shape{npy_intp(output.count)};
      shape.insert(shape.end(), output.format.shape, output.format.shape + output.format.rank);
      found = wrap_buffer(std::move(output.own_batch), dtype_of(output.format), shape);
    }
    // Rows that wait may still read these values.
    if (!parked.empty()) held.append(nb::isinstance<nb::list>(found) ? nb::tuple(found) : found);
    verify();
    return found;
  }

  template <class Action>
  void each_declined(u32 step, Action action) {
    const i64* own_rows = steps.at(step).rows;
    for (auto& [row, values] : parked) {
      if (!values.empty() && values[step].state == Value::Declined) action(own_rows ? own_rows[row] : i64(row), values);
    }
  }

  nb::dict declined(u32 step) {
    nb::dict found;
    each_declined(step, [&](i64 row, std::vector<Value>& values) {
      nb::list inputs;
      for (u32 input : steps[step].inputs) {
        Value copy;
        static_cast<View&>(copy) = values[input];
        inputs.append(object_of(copy));
      }
      found[nb::int_(row)] = inputs;
    });
    return found;
  }

  void supply(u32 step, const nb::list& arrays) {
    held.append(nb::tuple(arrays));
    size_t next = 0;
    each_declined(step, [&](i64, std::vector<Value>& values) { supply_value(values[step], nb::object(arrays[next++])); });
  }

  void tie(const Array& firsts) {
    const u8* flags = firsts.values<u8>(NPY_BOOL);
    for (size_t row = 0; row < rows; row++) {
      if (firsts.size() != rows || (flags[row] && (row + 1 == rows || flags[row + 1]))) throw nb::value_error("the ties are not of pairs of rows");
    }
    held.append(firsts), ties = flags;
  }

  nb::list held;
};

AnyKernel given(const nb::tuple& arrays) {
  std::vector<View> views;
  for (nb::handle array : arrays) views.push_back(view_of(array));
  return std::make_unique<Given>(std::move(views));
}

AnyKernel given_rows(const Array& source, const Array& positions) {
  View whole = view_of(source);
  Format format = format_of(source, 1);
  const i64* at = positions.ints();
  check_positions(at, positions.size(), u64(source.shape().at(0)));
  std::vector<View> views(positions.size(), {{nullptr, format.bytes()}, format, true});
  for (View& row : views) row.bytes.data = whole.bytes.data + size_t(*at++) * row.bytes.size;
  return std::make_unique<Given>(std::move(views));
}

AnyKernel blend_kernel(const Array& weights, const std::optional<Array>& windows, std::tuple<size_t, size_t, size_t> sides) {
  Blend::Cuts cuts{windows ? reinterpret_cast<const Window*>(windows->ints()) : nullptr};
  std::tie(cuts.height, cuts.width, cuts.channels) = sides;
  return std::make_unique<Blend>(weights.values<double>(NPY_FLOAT64), cuts);
}

Binder binder([](nb::module_& m) {
  nb::class_<PythonProgram>(m, "Program")
      .def(nb::init<size_t>(), "rows"_a)
      .def("add", &PythonProgram::add_kernel, "kernel"_a, "inputs"_a, "rows"_a.none())
      .def("want", &PythonProgram::want_batch, "step"_a, "count"_a, "batch"_a.none())
      .def("start", [](nb::pointer_and_handle<PythonProgram> self, bool timed) {
        return std::make_unique<Pending>(self.p->pass(timed), nb::borrow(self.h), [] { return nb::none(); });
      }, "timed"_a)
      .def("tie", &PythonProgram::tie, "firsts"_a, "Ties each marked row to the next.")
      .def("is_wanted_whole", [](const PythonProgram& self, u32 step) { return self.steps.at(step).demand >= Kernel::kWhole; }, "step"_a)
      .def("verify", &PythonProgram::verify)
      .def("made", &PythonProgram::made, "step"_a, "output"_a,
           "None if all is in the batch that was given; or a batch of its own; or a list of values, with None for each in the former.")
      .def("declined", &PythonProgram::declined, "step"_a, "By row, copies of the inputs of each that the step declined.")
      .def("supply", &PythonProgram::supply, "step"_a, "arrays"_a, "Gives the values of those rows, in their order.")
      .def("nanoseconds", [](const PythonProgram& self) { return std::vector<u64>(self.nanoseconds.begin(), self.nanoseconds.end()); });
  m.def("read", [](const Spans& spans) -> AnyKernel { return std::make_unique<Read>(spans); }, "spans"_a, nb::keep_alive<0, 1>());
  m.def("given", given, "arrays"_a, nb::keep_alive<0, 1>());
  m.def("given_rows", given_rows, "source"_a, "positions"_a, nb::keep_alive<0, 1>());
  m.def("either", []() -> AnyKernel { return std::make_unique<Either>(); });
  m.def("stack", []() -> AnyKernel { return std::make_unique<Stack>(); });
  m.def("tied", []() -> AnyKernel { return std::make_unique<Tied>(); });
  m.def("blend", blend_kernel, "weights"_a, "windows"_a.none(), "sides"_a, nb::keep_alive<0, 1>(), nb::keep_alive<0, 2>());
  m.def("one_hot", [](i64 depth, double smoothing) -> AnyKernel { return std::make_unique<OneHot>(depth, smoothing); }, "depth"_a, "smoothing"_a);
});

}  // namespace
}  // namespace plait::py
