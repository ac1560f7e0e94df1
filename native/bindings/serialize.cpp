// Writing Examples: one from a user's dict, or a chunk of elements for a saved dataset.
#include "bindings/python.h"
#include "formats/example.h"

namespace plait::py {
namespace {

// Python has already made the values a float32 array, an int64 array, or a list of bytes.
std::string feature(nb::handle values) {
  if (values.is_none()) return "";
  if (is_array(values.ptr())) {
    Array array = nb::borrow<Array>(values);
    return array.holds(NPY_FLOAT32) ? float_feature({array.data(), array.nbytes()}) : int_feature(array.ints(), array.size());
  }
  return bytes_feature(views_of(nb::cast<nb::list>(values)));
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

// One key's values for all the rows: int64, float32, uint8 (each row is one string of raw bytes), or strings.
class RowValues {
 public:
  RowValues(nb::handle column, size_t rows) : key(from_text(column[0])) {
    size_t size;
    if (is_array(nb::object(column[1]).ptr())) {
      Array values = nb::cast<Array>(column[1]);
      type_ = values.holds(NPY_INT64) ? NPY_INT64 : values.holds(NPY_FLOAT32) ? NPY_FLOAT32 : NPY_UINT8;
      data_ = values.values<u8>(type_), size = values.size();
    } else {
      strings_ = views_of(nb::cast<nb::list>(column[1]));
      size = strings_.size();
    }
    splits_ = checked_splits(nb::cast<Array>(column[2]), rows, size);
    if (splits_[0] || u64(splits_[rows]) != size) throw nb::value_error("the splits leave values out");
  }

  // Empty for a row with no values, which is left out of its record.
  std::string feature(size_t row) const {
    size_t start = size_t(splits_[row]), count = size_t(splits_[row + 1]) - start;
    if (!count) return "";
    if (type_ == NPY_INT64) return int_feature(reinterpret_cast<const i64*>(data_) + start, count);
    if (type_ == NPY_FLOAT32) return float_feature({data_ + 4 * start, 4 * count});
    if (type_ == NPY_UINT8) return bytes_feature({{data_ + start, count}});
    return bytes_feature({strings_.data() + start, strings_.data() + start + count});
  }

  std::string key;

 private:
  int type_ = NPY_OBJECT;
  const u8* data_ = nullptr;
  const i64* splits_;
  std::vector<Bytes> strings_;
};

nb::list serialize_rows(const nb::list& columns, size_t rows) {
  std::vector<RowValues> sources;
  for (nb::handle column : columns) sources.emplace_back(column, rows);
  nb::list records;
  std::string map, record;
  for (size_t row = 0; row < rows; row++) {
    map.clear(), record.clear();
    for (const RowValues& source : sources) {
      if (std::string feature = source.feature(row); !feature.empty()) put_entry(map, source.key, feature);
    }
    wire::put_delimited(record, kContextField, map);
    records.append(to_bytes(bytes_of(record)));
  }
  return records;
}

Binder binder([](nb::module_& m) {
  m.def("serialize", serialize, "features"_a, "lists"_a.none());
  m.def("serialize_rows", serialize_rows, "columns"_a, "rows"_a, "An Example for each row of (key, values, row splits) columns.");
});

}  // namespace
}  // namespace plait::py
