// Writing a chunk of elements as Examples, for saved datasets.
#include <algorithm>

#include "bindings/python.h"
#include "formats/example.h"

namespace plait::py {
namespace {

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
      for (nb::handle value : nb::cast<nb::list>(column[1])) strings_.push_back(view(nb::cast<nb::bytes>(value)));
      size = strings_.size();
    }
    Array splits = nb::cast<Array>(column[2]);
    splits_ = splits.ints();
    if (splits.size() != rows + 1 || splits_[0] || u64(splits_[rows]) != size || !std::is_sorted(splits_, splits_ + rows + 1)) {
      throw nb::value_error("the splits do not fit the values");
    }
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
  m.def("serialize_rows", serialize_rows, "columns"_a, "rows"_a, "An Example for each row of (key, values, row splits) columns.");
});

}  // namespace
}  // namespace plait::py
