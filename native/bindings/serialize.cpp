// Writing Examples. Python has already made each Feature's values a float32 array, an int64 array, or a list of bytes.
#include "bindings/python.h"
#include "formats/example.h"

namespace plait::py {
namespace {

std::string feature(nb::handle values) {
  if (values.is_none()) return "";
  if (is_array(values.ptr())) {
    Array array = nb::borrow<Array>(values);
    return array.holds(NPY_FLOAT32) ? float_feature({array.data(), array.nbytes()}) : int_feature(array.ints(), array.size());
  }
  std::vector<Bytes> strings;
  for (nb::handle value : nb::cast<nb::list>(values)) strings.push_back(view(nb::cast<nb::bytes>(value)));
  return bytes_feature(strings);
}

nb::bytes serialize(const nb::dict& features, const std::optional<nb::dict>& lists) {
  std::string out, map;
  for (auto [key, values] : features) put_entry(map, from_text(key), feature(values));
  wire::put_delimited(out, kContextField, map);
  if (lists) {
    map.clear();
    for (auto [key, steps] : *lists) {
      std::string list;
      for (nb::handle step : steps) wire::put_delimited(list, 1, feature(step));
      put_entry(map, from_text(key), list);
    }
    wire::put_delimited(out, kListsField, map);
  }
  return to_bytes(bytes_of(out));
}

Binder binder([](nb::module_& m) { m.def("serialize", serialize, "features"_a, "lists"_a.none()); });

}  // namespace
}  // namespace plait::py
