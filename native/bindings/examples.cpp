// Parsing and surveying Examples.
#include "bindings/python.h"
#include "formats/cutter.h"
#include "formats/framing.h"
#include "formats/survey.h"
#include "kernels/parse.h"

namespace plait::py {
namespace {

// How a column's values become arrays.
struct Layout {
  nb::object key, dtype;
  Shape shape;  // of one record's values, where that is fixed

  PyArray_Descr* descriptor() const { return reinterpret_cast<PyArray_Descr*>(dtype.ptr()); }
  Shape batched(size_t rows) const {
    Shape all{npy_intp(rows)};
    all.insert(all.end(), shape.begin(), shape.end());
    return all;
  }
};

// For one record at a time, under the GIL.
struct Single {
  Single(const Plan& plan, const std::vector<Layout>& layouts) : reader(plan) {
    for (const Layout& layout : layouts) blank[layout.key] = nb::none();
  }

  RecordParser reader;
  Collected found;
  nb::dict blank;  // a copy of it has its keys in place already
};

struct Parser {
  Plan plan;
  std::vector<Layout> layouts;
  std::unique_ptr<Single> single;
};

std::string string_of(nb::handle bytes) { return std::string(view(nb::cast<nb::bytes>(bytes)).text()); }

// `spec` is a plait._formats.example.fields.Column.
Column read_column(nb::handle spec) {
  Column column;
  column.key = from_text(spec.attr("key"));
  column.form = Form(nb::cast<int>(spec.attr("form")));
  column.kind = Kind(nb::cast<int>(spec.attr("kind")));
  column.count = nb::cast<size_t>(spec.attr("size"));
  column.shape = from_text(spec.attr("described"));
  column.required = nb::cast<bool>(spec.attr("required"));
  for (nb::handle piece : spec.attr("fallback")) column.fallback.push_back(string_of(piece));
  column.separator = string_of(spec.attr("separator"));
  u32 number = 0;
  for (nb::handle label : spec.attr("classes")) {
    std::string text = string_of(label[0]);
    if (column.text_classes.add(text) == column.text_class_numbers.size()) column.text_class_numbers.push_back(number);
    if (!label[1].is_none()) column.int_classes.emplace(nb::cast<i64>(label[1]), number);
    number++;
  }
  bool defaulted = column.dense() && column.form != Form::Labels && !column.required;
  if ((defaulted && (column.fallback.size() != 1 || column.fallback[0].size() != column.row_bytes())) ||
      (column.form == Form::Labels && number != column.count) || (column.form == Form::RawList && !column.count)) {
    throw nb::value_error("an inconsistent column");
  }
  return column;
}

void make_parser(Parser* self, const nb::list& specs, bool closed, bool bare, bool wrapped) {
  std::vector<Column> columns;
  std::vector<Layout> layouts;
  for (nb::handle spec : specs) {
    columns.push_back(read_column(spec));
    layouts.push_back({spec.attr("name"), spec.attr("dtype"), nb::cast<Shape>(spec.attr("shape"))});
    const Column& column = columns.back();
    const Layout& layout = layouts.back();
    PyArray_Descr* dtype = as_dtype(layout.dtype);
    size_t items = 1;
    for (npy_intp length : layout.shape) items *= size_t(length);
    bool fits = column.dense() ? items * size_t(PyDataType_ELSIZE(dtype)) == column.row_bytes()
                               : column.form != Form::Fixed || items == column.count;
    if (!fits || PyDataType_REFCHK(dtype) != column.strings()) throw nb::value_error("an inconsistent column");
  }
  new (self) Parser{Plan(std::move(columns), closed, bare, wrapped), std::move(layouts), nullptr};
}

npy_intp items_in(size_t bytes, const Layout& layout) { return npy_intp(bytes / size_t(PyDataType_ELSIZE(layout.descriptor()))); }

// Fixed strings give an array; lists give (values, row splits); feature lists give (values, row splits, step splits).
nb::object finish_column(const Column& column, const Layout& layout, Joined& joined, size_t rows) {
  if (column.form == Form::Fixed) return bytes_array(joined.strings.data(), layout.batched(rows));
  Array values = column.strings() ? bytes_array(joined.strings.data(), {npy_intp(joined.strings.size())})
                                  : wrap_buffer(std::move(joined.numbers), layout.descriptor(), {items_in(joined.number_bytes, layout)});
  Array splits = wrap_buffer(std::move(joined.row_splits), NPY_INT64, {npy_intp(rows + 1)});
  if (column.form != Form::Steps) return nb::make_tuple(values, splits);
  return nb::make_tuple(values, splits, wrap_buffer(std::move(joined.step_splits), NPY_INT64, {npy_intp(joined.steps + 1)}));
}

// The kernel, with the arrays that it writes.
struct Parsing : Parse {
  Parsing(const Parser& parser, size_t rows) : Parse(parser.plan), parser(parser), rows(rows), arrays(parser.layouts.size()) {}

  void want_columns(size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++) {
      const Layout& layout = parser.layouts.at(i);
      if (parser.plan.columns[i].dense()) arrays[i] = new_array(layout.descriptor(), layout.batched(rows));
      want(i, arrays[i].is_valid() ? nb::borrow<Array>(arrays[i]).data() : nullptr);
    }
  }

  nb::list columns(size_t begin, size_t end) {
    nb::list out;
    for (size_t i = begin; i < end; i++) out.append(arrays.at(i).is_valid() ? std::move(arrays[i]) : finish_column(parser.plan.columns[i], parser.layouts[i], joined[i], rows));
    return out;
  }

  AnyKernel feature(size_t column) {
    const Layout& layout = parser.layouts.at(column);
    return std::make_unique<Feature>(*this, column, format_of(new_array(layout.descriptor(), layout.batched(0)), 1));
  }

  const Parser& parser;
  size_t rows;
  std::vector<nb::object> arrays;
};

nb::object parse_single_column(Single& single, size_t index, const Column& column, const Layout& layout) {
  RecordParser& reader = single.reader;
  if (column.dense() && layout.shape.empty() && column.row_bytes() <= 8) {
    alignas(8) u8 spare[8];
    std::memmove(spare, reader.dense(index, spare), column.row_bytes());
    return checked(PyArray_Scalar(spare, layout.descriptor(), nullptr));
  }
  if (column.dense()) {
    Array out = new_array(layout.descriptor(), layout.shape);
    const u8* from = reader.dense(index, out.data());
    if (from != out.data()) std::memcpy(out.data(), from, out.nbytes());
    return out;
  }
  Collected& found = single.found;
  found.numbers.resize(0), found.strings.resize(0), found.row_lengths.resize(0);
  reader.collect(index, found);
  if (column.form == Form::Fixed) {
    return layout.shape.empty() ? nb::object(to_bytes(found.strings.data()[0])) : bytes_array(found.strings.data(), layout.shape);
  }
  if (column.strings()) return bytes_array(found.strings.data(), {npy_intp(found.strings.size())});
  Array out = new_array(layout.descriptor(), {items_in(found.numbers.size(), layout)});
  if (out.nbytes()) std::memcpy(out.data(), found.numbers.data(), out.nbytes());
  return out;
}

nb::dict parse_single(Parser& self, const nb::bytes& record) {
  // Making an array can run the garbage collector, and so another thread: the reader is taken, not shared.
  auto single = self.single ? std::move(self.single) : std::make_unique<Single>(self.plan, self.layouts);
  single->reader.unlabelled.clear();
  single->reader.open(view(record));
  auto out = checked<nb::dict>(PyDict_Copy(single->blank.ptr()));
  for (size_t i = 0; i < self.layouts.size(); i++) {
    if (PyDict_SetItem(out.ptr(), self.layouts[i].key.ptr(), parse_single_column(*single, i, self.plan.columns[i], self.layouts[i]).ptr())) throw nb::python_error();
  }
  // It need not keep the room that one huge record took.
  if (record.size() < 1 << 20) self.single = std::move(single);
  return out;
}

nb::dict report_keys(const std::map<std::string, KeyStats>& keys) {
  nb::dict out;
  for (auto& [key, stats] : keys) {
    auto range = [](Bounds found) { return found.least > found.most ? nb::make_tuple(0, 0) : nb::make_tuple(found.least, found.most); };
    out[to_text(key)] = nb::make_tuple(stats.records, nb::make_tuple(stats.kinds[0], stats.kinds[1], stats.kinds[2], stats.kinds[3]),
                                       range(stats.lengths), range(stats.steps));
  }
  return out;
}

// A survey that grows by one lot of records at a time.
struct Surveyor {
  Survey total;

  // Returns the first of these records that is not an Example, if any.
  Any add(const Spans& records) {
    auto job = std::make_unique<SurveyJob>(records);
    auto finish = [this, done = job.get()]() -> nb::object {
      total.merge(done->survey);
      return done->survey.foreign ? nb::cast(done->survey.first_foreign) : nb::none();
    };
    return Pending(std::move(job), nb::none(), finish).result();
  }

  Any report() const {
    nb::object first = total.foreign ? nb::cast(total.first_foreign) : nb::none();
    return nb::object(nb::make_tuple(total.records, total.foreign, first, report_keys(total.features), report_keys(total.lists)));
  }
};

// The records must be framed as a TFRecord file's are.
void cut_records(Cutter& cutter, const Spans& records) {
  guard_mappings();
  nb::gil_scoped_release release;
  Reading reading(records);
  SpanReader reader(reading, 0, records.size());
  Buffer scratch;
  for (size_t row = 0; row < records.size(); row++) {
    Span span = records.place(row);
    try {
      cutter.add(reader.next(scratch), span.offset + kHeaderSize, u32(span.number));
    } catch (DataError& error) {
      reading.verify();
      std::tie(error.path, error.record) = span.segment->origin(span);
      throw;
    }
  }
  reading.verify();
}

std::vector<Array> cut_so_far(const Cutter& self) {
  auto words = [](int type, const auto& values) { return copy_of(type, values.data(), values.size()); };
  return {words(NPY_UINT64, self.starts), words(NPY_UINT64, self.ends), words(NPY_UINT64, self.seals),
          words(NPY_INT64, self.first_pieces), words(NPY_INT64, self.steps), words(NPY_BOOL, self.scattered)};
}

Binder binder([](nb::module_& m) {
  nb::class_<Parser>(m, "Parser")
      .def("__init__", make_parser, "columns"_a, "closed"_a, "bare"_a, "wrapped"_a)
      .def("single", parse_single, "record"_a, "One record as a dict, for plans with no feature lists.");
  nb::class_<Parsing, Kernel>(m, "Parse")
      .def(nb::init<const Parser&, size_t>(), "parser"_a, "rows"_a, nb::keep_alive<1, 2>())
      .def("want", &Parsing::want_columns, "begin"_a, "end"_a, "Has this range of columns written.")
      .def("columns", &Parsing::columns, "begin"_a, "end"_a, "Hands over columns that were wanted.")
      .def("feature", &Parsing::feature, "column"_a, nb::keep_alive<0, 1>())
      .def_ro("unlabelled", &Parsing::unlabelled);
  nb::class_<Cutter>(m, "Cutter")
      .def("__init__", [](Cutter* self, const Parser& parser, std::vector<i64> counts) { new (self) Cutter(parser.plan, std::move(counts)); },
           "parser"_a, "counts"_a, nb::keep_alive<1, 2>())
      .def("add", cut_records, "records"_a)
      .def("arrays", cut_so_far, "Starts, ends, seals, first pieces, steps, and whether each column is scattered.");
  nb::class_<Surveyor>(m, "Surveyor").def(nb::init<>()).def("add", &Surveyor::add, "records"_a).def("report", &Surveyor::report);
});

}  // namespace
}  // namespace plait::py
