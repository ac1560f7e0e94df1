// Parsing and surveying Examples.
#include "bindings/python.h"
#include "formats/parse_job.h"
#include "formats/survey.h"

namespace plait::py {

std::pair<const Records*, nb::object> records_of(const Any& source) {
  if (nb::isinstance<Records>(source)) return {nb::inst_ptr<Records>(source), source};
  nb::tuple payloads(source);
  std::vector<Bytes> views;
  for (nb::handle payload : payloads) views.push_back(view(nb::cast<nb::bytes>(payload)));
  nb::object records = nb::cast(Records(std::move(views)));
  return {nb::inst_ptr<Records>(records), nb::make_tuple(records, payloads)};
}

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

struct Parser {
  Plan plan;
  std::vector<Layout> layouts;
  std::unique_ptr<RecordParser> single;  // for one record at a time, under the GIL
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

void make_parser(Parser* self, const nb::list& specs, bool closed) {
  std::vector<Column> columns;
  std::vector<Layout> layouts;
  for (nb::handle spec : specs) {
    columns.push_back(read_column(spec));
    layouts.push_back({spec.attr("name"), spec.attr("dtype"), nb::cast<Shape>(spec.attr("shape"))});
    const Column& column = columns.back();
    const Layout& layout = layouts.back();
    if (!PyArray_DescrCheck(layout.dtype.ptr())) throw nb::type_error("not a dtype");
    size_t items = 1;
    for (npy_intp length : layout.shape) items *= size_t(length);
    bool fits = column.dense() ? items * size_t(PyDataType_ELSIZE(layout.descriptor())) == column.row_bytes()
                               : column.form != Form::Fixed || items == column.count;
    if (!fits || PyDataType_REFCHK(layout.descriptor()) != column.strings()) throw nb::value_error("an inconsistent column");
  }
  new (self) Parser{Plan(std::move(columns), closed), std::move(layouts), nullptr};
  self->single = std::make_unique<RecordParser>(self->plan);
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

Started start_parse(nb::pointer_and_handle<Parser> self, const Any& source, std::optional<Partner> partner, nb::object keep) {
  const Parser& parser = *self.p;
  auto held = records_of(source);
  const Records* records = held.first;
  if (partner && partner->records->size() != records->size()) throw nb::value_error("the partners differ in length");
  nb::list columns;
  std::vector<u8*> bases;
  for (size_t i = 0; i < parser.layouts.size(); i++) {
    const Layout& layout = parser.layouts[i];
    bool dense = parser.plan.columns[i].dense();
    nb::object column = dense ? nb::object(new_array(layout.descriptor(), layout.batched(records->size()))) : nb::none();
    bases.push_back(dense ? nb::borrow<Array>(column).data() : nullptr);
    columns.append(column);
  }
  auto job = std::make_unique<ParseJob>(parser.plan, *records, std::move(bases), std::move(partner));
  auto finish = [&parser, records, columns, done = job.get()]() mutable -> nb::object {
    for (size_t i = 0; i < parser.layouts.size(); i++) {
      if (columns[i].is_none()) columns[i] = finish_column(parser.plan.columns[i], parser.layouts[i], done->joined[i], records->size());
    }
    if (parser.plan.keeps_payloads) check_intact(*records);
    nb::list unlabelled;
    for (Unlabelled found : done->unlabelled) unlabelled.append(nb::make_tuple(found.partner, found.column, found.row));
    return nb::make_tuple(columns, unlabelled);
  };
  return std::make_unique<Pending>(std::move(job), nb::make_tuple(self.h, held.second, keep), finish);
}

Started start_blend(nb::pointer_and_handle<Parser> self, const Any& source, nb::pointer_and_handle<Parser> other, const Any& other_source,
                    const Array& weights, std::vector<std::pair<size_t, size_t>> pairs) {
  auto [records, keep] = records_of(other_source);
  for (auto [ours, theirs] : pairs) {
    const Column &a = self.p->plan.columns.at(ours), &b = other.p->plan.columns.at(theirs);
    if (!a.dense() || !b.dense() || a.row_bytes() != b.row_bytes()) throw nb::value_error("these columns cannot be blended");
  }
  if (weights.size() != records->size()) throw nb::value_error("the partners differ in length");
  Partner partner{&other.p->plan, records, weights.values<double>(NPY_FLOAT64), std::move(pairs)};
  return start_parse(self, source, std::move(partner), nb::make_tuple(other.h, keep, weights));
}

nb::object parse_single_column(RecordParser& reader, size_t index, const Column& column, const Layout& layout) {
  if (column.dense() && layout.shape.empty() && column.row_bytes() <= 8) {
    alignas(8) u8 spare[8];
    std::memmove(spare, reader.dense(index, spare), column.row_bytes());
    return nb::steal(PyArray_Scalar(spare, layout.descriptor(), nullptr));
  }
  if (column.dense()) {
    Array out = new_array(layout.descriptor(), layout.shape);
    const u8* from = reader.dense(index, out.data());
    if (from != out.data()) std::memcpy(out.data(), from, out.nbytes());
    return out;
  }
  Collected found;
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
  auto reader = self.single ? std::move(self.single) : std::make_unique<RecordParser>(self.plan);
  reader->open(view(record));
  nb::dict out;
  for (size_t i = 0; i < self.layouts.size(); i++) {
    out[self.layouts[i].key] = parse_single_column(*reader, i, self.plan.columns[i], self.layouts[i]);
  }
  self.single = std::move(reader);
  return out;
}

nb::dict report_keys(const std::map<std::string, KeyStats>& keys) {
  nb::dict out;
  for (auto& [key, stats] : keys) {
    auto range = [](Range found) { return found.least > found.most ? nb::make_tuple(0, 0) : nb::make_tuple(found.least, found.most); };
    out[to_text(key)] = nb::make_tuple(stats.records, nb::make_tuple(stats.kinds[0], stats.kinds[1], stats.kinds[2], stats.kinds[3]),
                                       range(stats.lengths), range(stats.steps));
  }
  return out;
}

// A survey that grows by one lot of records at a time.
struct Surveyor {
  Survey total;

  // Returns the first of these records that is not an Example, if any.
  Any add(const Any& source) {
    auto [records, keep] = records_of(source);
    auto job = std::make_unique<SurveyJob>(*records);
    auto finish = [this, done = job.get()]() -> nb::object {
      total.merge(done->survey);
      return done->survey.foreign ? nb::cast(done->survey.first_foreign) : nb::none();
    };
    return Pending(std::move(job), keep, finish).result();
  }

  Any report() const {
    nb::object first = total.foreign ? nb::cast(total.first_foreign) : nb::none();
    return nb::object(nb::make_tuple(total.records, total.foreign, first, report_keys(total.features), report_keys(total.lists)));
  }
};

Binder binder([](nb::module_& m) {
  nb::class_<Parser>(m, "Parser")
      .def("__init__", make_parser, "columns"_a, "closed"_a)
      .def("start", [](nb::pointer_and_handle<Parser> self, const Any& records) { return start_parse(self, records, {}, nb::none()); },
           "records"_a, "The result is the columns, and (partner, column, row) for each row that had no label.")
      .def("start_blend", start_blend, "records"_a, "other"_a, "other_records"_a, "weights"_a, "pairs"_a)
      .def("single", parse_single, "record"_a, "One record as a dict, for plans with no feature lists.");
  nb::class_<Surveyor>(m, "Surveyor").def(nb::init<>()).def("add", &Surveyor::add, "records"_a).def("report", &Surveyor::report);
});

}  // namespace
}  // namespace plait::py
