// Widening token ids.
#include "kernels/tokens.h"

#include <algorithm>

#include "bindings/python.h"

namespace plait::py {
namespace {

AnyKernel widen(const Array& widths, const std::optional<Array>& splits, const Array& out) {
  size_t rows = widths.size(), length = out.size() / std::max<size_t>(rows, 1);
  const i64* bounds = splits ? checked_splits(*splits, rows, out.size()) : nullptr;
  bool filled = bounds ? !bounds[0] && u64(bounds[rows]) == out.size() : rows * length == out.size();
  if (!filled || !(out.holds(NPY_INT64) || out.holds(NPY_INT32))) throw nb::value_error("the rows do not fit the ids");
  return std::make_unique<Widen>(widths.values<std::int8_t>(NPY_INT8), bounds, length, out.data(), out.holds(NPY_INT64));
}

Binder binder([](nb::module_& m) {
  m.def("widen", widen, "widths"_a, "splits"_a.none(), "out"_a, nb::keep_alive<0, 1>(), nb::keep_alive<0, 2>(), nb::keep_alive<0, 3>());
});

}  // namespace
}  // namespace plait::py
