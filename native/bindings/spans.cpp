// Spans of bytes, and the tables that they are taken from.
#include "storage/spans.h"

#include <algorithm>

#include "bindings/python.h"

namespace plait::py {
namespace {

// A table, with the arrays that it points into.
struct Table : SpanTable {
  std::vector<Array> arrays;
};

// Several tables, which it keeps, read as one.
struct Tables {
  explicit Tables(const std::vector<std::shared_ptr<Table>>& tables) {
    for (auto& table : tables) {
      if (!table) throw nb::type_error("not a table");
      parts.push_back({whole->size(), table->size(), table->bytes() / std::max<u64>(table->size(), 1)});
      whole->add_all(*table);
      whole->arrays.insert(whole->arrays.end(), table->arrays.begin(), table->arrays.end());
    }
  }

  Spans spans(const Array& owners, const Array& positions) const {
    check_same_size(owners, positions);
    size_t count = positions.size();
    const i64 *owner = owners.ints(), *at = positions.ints();
    Growing<i64> places(count);
    std::atomic<u64> bytes{0};
    spread(count, 3, [&](size_t begin, size_t end) {
      u64 own = 0;
      for (size_t row = begin; row < end; row++) {
        const Part& part = parts.at(size_t(owner[row]));
        if (u64(at[row]) >= part.size) throw nb::index_error("a position is out of range");
        places[row] = i64(part.first) + at[row], own += part.row_bytes;
      }
      bytes += own;
    });
    return Spans(whole, std::move(places), bytes / std::max<size_t>(count, 1));
  }

  struct Part {
    u64 first, size, row_bytes;
  };

  std::shared_ptr<Table> whole = std::make_shared<Table>();
  std::vector<Part> parts;
};

// Python's own strings, chosen by a span's number.
struct Strings : Segment {
  Bytes read(const Span& span, Buffer&) const override { return views[size_t(span.number)]; }

  nb::tuple objects;
  std::vector<Bytes> views;
};

// What a file is taken to hold until it is opened, for dividing the work.
constexpr u64 kGuessedFileBytes = 128 << 10;

Spans list_spans(const SegmentPtr& segment, const Array& starts, const Array& ends, const Array& numbers, const Framing* framing) {
  check_same_size(starts, ends, numbers);
  Spans spans;
  const u64 *from = starts.words(), *to = ends.words();
  const i64* number = numbers.ints();
  for (size_t i = 0, count = starts.size(); i < count; i++) spans.add(segment, {segment.get(), framing, from[i], to[i], number[i]});
  return spans;
}

// Only the tables that are named are looked at.
Spans among(const nb::list& tables, const Array& which, const Array& positions) {
  check_same_size(which, positions);
  size_t count = which.size();
  const i64 *named = which.ints(), *position = positions.ints();
  check_positions(named, count, tables.size());
  std::vector<const SpanTable*> used;
  std::vector<i64> numbers(tables.size(), -1), own(count);
  for (size_t row = 0; row < count; row++) {
    i64& number = numbers[size_t(named[row])];
    if (number < 0) {
      const Table& table = nb::cast<const Table&>(tables[size_t(named[row])]);
      if (!table.size() || table.segment(0) != table.segment(table.size() - 1)) throw nb::value_error("a table must have one file");
      number = i64(used.size()), used.push_back(&table);
    }
    if (u64(position[row]) >= used[size_t(own[row] = number)]->size()) throw nb::index_error("a position is out of range");
  }
  return Spans::among(used, own.data(), position, count);
}

Spans of_bytes(const nb::list& values) {
  Spans spans;
  auto strings = std::make_shared<Strings>();
  SegmentPtr segment = strings;
  for (nb::handle value : strings->objects = nb::tuple(values)) {
    spans.add(segment, {segment.get(), nullptr, 0, strings->views.emplace_back(view(nb::cast<nb::bytes>(value))).size, i64(spans.size())});
  }
  return spans;
}

// Unless they are `resolved`, it gives up on all but plain paths: URLs, for one, are Python's to read.
std::optional<Spans> of_files(const nb::str& root, const nb::list& paths, bool resolved) {
  auto encoded = [](nb::handle name) {
    nb::object bytes = nb::isinstance<nb::bytes>(name) ? nb::borrow(name) : checked(PyUnicode_EncodeFSDefault(name.ptr()));
    return std::string(view(nb::borrow<nb::bytes>(bytes)).text());
  };
  std::string prefix = encoded(root);
  std::vector<std::string> names;
  for (nb::handle path : paths) {
    if (!nb::isinstance<nb::bytes>(path) && !nb::isinstance<nb::str>(path)) return {};
    std::string name = encoded(path);
    if (!resolved && (name.find(':') != name.npos || name[0] == '~' || name[0] == '\\')) return {};
    names.push_back(name[0] == '/' ? std::move(name) : prefix + name);
  }
  Spans spans;
  SegmentPtr segment = whole_files(std::move(names));
  while (spans.size() < paths.size()) spans.add(segment, {segment.get(), nullptr, 0, kGuessedFileBytes, i64(spans.size())});
  return spans;
}

std::pair<Spans, std::vector<nb::str>> secured(const Spans& spans) {
  std::pair<Spans, std::vector<nb::str>> result;
  std::vector<std::string> gone;
  {
    nb::gil_scoped_release release;
    result.first = spans.secured(gone);
  }
  for (const std::string& path : gone) result.second.push_back(to_text(path));
  return result;
}

Binder binder([](nb::module_& m) {
  nb::class_<Spans>(m, "Spans")
      .def("__len__", &Spans::size)
      .def_prop_ro("nbytes", &Spans::bytes)
      .def("take", [](const Spans& self, const Array& rows) {
        check_positions(rows.ints(), rows.size(), self.size());
        return self.take(rows.ints(), rows.size());
      }, "rows"_a)
      .def("within", [](const Spans& self, const Array& starts, const Array& ends, const Array& numbers) {
        check_same_size(self, starts, ends, numbers);
        return self.within(starts.words(), ends.words(), numbers.ints());
      }, "starts"_a, "ends"_a, "numbers"_a)
      .def_static("join", &Spans::join, "parts"_a)
      .def_static("of", list_spans, "segment"_a, "starts"_a, "ends"_a, "numbers"_a, "framing"_a.none())
      .def_static("among", among, "tables"_a, "which"_a, "positions"_a)
      .def_static("of_bytes", of_bytes, "values"_a)
      .def_static("of_files", of_files, "root"_a, "paths"_a, "resolved"_a)
      .def("secured", secured, "The same spans, with those in loose copies read now; and the copies that are gone.")
      .def("same_as", &Spans::same_as, "other"_a)
      .def("place", [](const Spans& self, i64 row) {
        check_positions(&row, 1, self.size());
        Span place = self.place(size_t(row));
        auto [name, number] = place.segment->origin(place);
        return std::pair(to_text(name), number);
      }, "row"_a, "The file's name and the record's number in it, or -1 for a whole file.")
      .def("will_need", [](nb::pointer_and_handle<Spans> self) {
        return start_rows(1, 1 << 20, nb::none(), nb::borrow(self.h), [records = self.p](size_t) { records->will_need(); });
      });
  nb::class_<Table>(m, "SpanTable")
      .def(nb::init<>())
      .def("__len__", &Table::size)
      .def_prop_ro("nbytes", &Table::bytes)
      .def("add", [](Table& self, const SegmentPtr& segment, const Array& starts, const Array& ends, const Framing* framing, const std::optional<Array>& seals) {
        check_same_size(starts, ends, seals.value_or(ends));
        self.add(segment, framing, starts.words(), ends.words(), starts.size(), seals ? seals->words() : nullptr);
        self.arrays.insert(self.arrays.end(), {starts, ends, seals.value_or(ends)});
      }, "segment"_a, "starts"_a, "ends"_a, "framing"_a.none(), "seals"_a.none() = nb::none())
      .def("add_windows", &Table::add_windows, "segment"_a, "first"_a, "step"_a, "size"_a, "count"_a)
      .def("spans", [](const std::shared_ptr<Table>& self, const Array& positions) {
        Growing<i64> places(positions.size());
        spread(places.size(), 2, [&, at = positions.ints()](size_t begin, size_t end) {
          check_positions(at + begin, end - begin, self->size());
          std::copy(at + begin, at + end, places.data() + begin);
        });
        return Spans(self, std::move(places), self->bytes() / std::max<u64>(self->size(), 1));
      }, "positions"_a);
  nb::class_<Tables>(m, "SpanTables")
      .def(nb::init<const std::vector<std::shared_ptr<Table>>&>(), "tables"_a)
      .def("spans", &Tables::spans, "owners"_a, "positions"_a, "For each row, a position in one of the tables.");
});

}  // namespace
}  // namespace plait::py
