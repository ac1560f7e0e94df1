// Rows of a column that lies in pieces, as a table's does.
#include <algorithm>

#include "bindings/python.h"
#include "runtime/copy.h"
#include "storage/spans.h"

namespace plait::py {
namespace {

// Strings in the memory of some arrays. A span's offset is its address.
struct Borrowed : Segment {
  Bytes read(const Span& span, Buffer&) const override { return span.end > span.offset ? Bytes{reinterpret_cast<const u8*>(span.offset), span.end - span.offset} : bytes_of(""); }

  nb::object owner;
};

// Columns of one length, as the fields of packed rows. They are copied a tile of rows at a time, which stays in cache.
struct Fields {
  static constexpr size_t kTile = 64;
  static size_t tiles(size_t rows) { return (rows + kTile - 1) / kTile; }

  Fields(const nb::tuple& arrays, size_t rows) {
    for (nb::handle each : arrays) {
      Array array = nb::cast<Array>(each);
      Shape shape = array.shape();
      bool plain = PyArray_IS_C_CONTIGUOUS(array.raw()) && !PyDataType_REFCHK(array.dtype());
      if (!plain || !array.size() || shape.empty() || size_t(shape[0]) != rows) throw nb::value_error("the columns differ in length, or are not plain arrays");
      columns.emplace_back(array.data(), array.nbytes() / rows);
      width += columns.back().second;
    }
  }

  // Calls `copy(cell, row in the tile, offset in the row, size)`, and asks memory for the next tile in step with that:
  // for the cells itself, and for the packed rows by `fetch`, which gets the same for every eighth cell.
  template <class Copy, class Fetch>
  void each(size_t first, size_t count, Copy copy, Fetch fetch) const {
    size_t offset = 0;
    for (const auto& column : columns) {
      auto all = [copy, fetch, count, offset, cells = column.first + first * column.second](auto size) {
        for (size_t row = 0; row < count; row += 8) {
          prefetch_at(cells, (kTile + row) * size);
          fetch(row, offset, size);
          if (row + 8 <= count) for (size_t i = 0; i < 8; i++) copy(cells + (row + i) * size, row + i, offset, size);
          else for (size_t i = row; i < count; i++) copy(cells + i * size, i, offset, size);
        }
      };
      size_t size = column.second;
      size == 8 ? all(Size<8>()) : size == 4 ? all(Size<4>()) : size == 1 ? all(Size<1>()) : all(size);
      offset += size;
    }
  }

  template <size_t Bytes>
  using Size = std::integral_constant<size_t, Bytes>;

  std::vector<std::pair<u8*, size_t>> columns;
  size_t width = 0;
};

Started pack(const nb::tuple& arrays, size_t rows) {
  Fields fields(arrays, rows);
  Array out = new_array(NPY_UINT8, {npy_intp(rows), npy_intp(fields.width)});
  auto copy = [fields, rows, data = out.data()](size_t tile) {
    size_t first = tile * Fields::kTile, width = fields.width;
    u8* to = data + first * width;
    auto fetch = [=](size_t row, size_t offset, auto size) { prefetch_at(to, Fields::kTile * (width + offset) + row * size); };
    fields.each(first, std::min(Fields::kTile, rows - first), [=](u8* cell, size_t row, size_t offset, auto size) { std::memcpy(to + row * width + offset, cell, size); }, fetch);
  };
  return start_rows(Fields::tiles(rows), 2 * out.nbytes(), out, arrays, copy);
}

// Contiguous arrays of one dtype and row shape. A *place* is a piece's number and a row in it, as two uint32.
class Pieces {
 public:
  // With `pairs`, the arrays are offsets, and a row is one of them and the next.
  Pieces(const nb::tuple& arrays, bool pairs) : arrays_(arrays), first_(nb::cast<Array>(arrays[0])), shape_(first_.shape()) {
    stride_ = size_t(PyArray_ITEMSIZE(first_.raw()));
    for (size_t axis = 1; axis < shape_.size(); axis++) stride_ *= size_t(shape_[axis]);
    for (nb::handle each : arrays) {
      Array array = nb::cast<Array>(each);
      Shape shape = array.shape();
      bool alike = !shape.empty() && std::equal(shape.begin() + 1, shape.end(), shape_.begin() + 1, shape_.end()) && PyArray_EquivTypes(array.dtype(), first_.dtype());
      if (!alike || !PyArray_IS_C_CONTIGUOUS(array.raw()) || PyDataType_REFCHK(array.dtype()) || shape[0] < pairs) throw nb::value_error("the pieces differ, or are not plain arrays");
      pieces_.push_back({array.data(), u64(shape[0] - pairs)});
      bytes_ += array.nbytes();
    }
    if (pairs) shape_.push_back(2);
    size_ = stride_ << pairs;
  }

  static Started gather(nb::pointer_and_handle<Pieces> self, const Array& places) {
    struct Gathering : Job {
      Gathering(const Pieces& from, const Place* at, size_t count, u8* to) : Job(from.is_swept(count) ? 1 : count, count * (from.size_ + 16)), from(from), at(at), count(count), to(to) {}
      void run(size_t, size_t begin, size_t end) override {
        if (from.is_swept(count)) from.sweep(), end = count;
        size_t size = from.size_;
        (from.*(size == 4 ? &Pieces::copy<4> : size == 8 ? &Pieces::copy<8> : size == 1 ? &Pieces::copy<1> : size == 16 ? &Pieces::copy<16> : &Pieces::copy<0>))(at + begin, end - begin, to + begin * size);
      }
      const Pieces& from;
      const Place* at;
      size_t count;
      u8* to;
    };
    size_t rows = places.size() / 2;
    Array out = self.p->rows_array(rows);
    return std::make_unique<Pending>(std::make_unique<Gathering>(*self.p, places_in(places), rows, out.data()), nb::make_tuple(self.h, places), [out] { return out; });
  }

  // The same for pieces that `pack` made, into one array for each of their columns.
  static Started unpack(nb::pointer_and_handle<Pieces> self, const Array& places, const nb::tuple& outs) {
    size_t rows = places.size() / 2;
    Fields fields(outs, rows);
    if (fields.width != self.p->size_) throw nb::value_error("the columns do not fit the pieces");
    auto copy = [from = self.p, at = places_in(places), fields, rows](size_t tile) {
      size_t first = tile * Fields::kTile, count = std::min(Fields::kTile, rows - first);
      // This tile's rows, and then the next one's.
      const u8* sources[2 * Fields::kTile];
      for (size_t i = 0; i < 2 * Fields::kTile; i++) {
        const Place& place = at[std::min(first + i, rows - 1)];
        sources[i] = from->address(place.piece, place.row, 1);
      }
      size_t asked = 0, lines = fields.width / 64 + 2;
      auto fetch = [&](size_t, size_t, auto) {
        if (size_t line = asked / Fields::kTile; line < lines) PLAIT_PREFETCH(sources[Fields::kTile + asked++ % Fields::kTile] + std::min(64 * line, fields.width - 1));
      };
      fields.each(first, count, [&](u8* cell, size_t row, size_t offset, auto size) { std::memcpy(cell, sources[row] + offset, size); }, fetch);
    };
    return start_rows(Fields::tiles(rows), 2 * rows * fields.width, outs, nb::make_tuple(self.h, places), copy);
  }

  // From each place, the rows that fill the stretch from its split to the next.
  static Started runs(nb::pointer_and_handle<Pieces> self, const Array& places, const Array& splits) {
    size_t count = places.size() / 2;
    const i64* bounds = checked_splits(splits, count, INT64_MAX);
    if (bounds[0]) throw nb::value_error("the splits do not start at 0");
    Array out = self.p->rows_array(size_t(bounds[count]));
    auto copy = [from = self.p, at = places_in(places), bounds, to = out.data()](size_t row) {
      u64 rows = u64(bounds[row + 1] - bounds[row]);
      copy_row(to + size_t(bounds[row]) * from->size_, from->address(at[row].piece, at[row].row, rows), rows * from->size_);
    };
    return start_rows(count, out.nbytes() + 32 * count, out, nb::make_tuple(self.h, places, splits), copy);
  }

  // `bounds` has each string's start and end in its piece. A negative start stands for a null.
  Array strings(const Array& places, const Array& bounds, bool text) const {
    size_t count = places.size() / 2;
    Array out = new_array(NPY_OBJECT, {npy_intp(count)});
    PyObject** to = reinterpret_cast<PyObject**>(out.data());
    each_string(places, bounds, [&](size_t row, std::optional<Bytes> string) {
      nb::object value = !string ? nb::none() : text ? checked(PyUnicode_DecodeUTF8(string->text().data(), Py_ssize_t(string->size), nullptr)) : to_bytes(*string);
      to[row] = value.release().ptr();
    });
    return out;
  }

  Spans spans(const Array& places, const Array& bounds, const Array& numbers) const {
    if (2 * numbers.size() != places.size()) throw nb::value_error("the arrays differ in length");
    auto borrowed = std::make_shared<Borrowed>();
    borrowed->owner = arrays_;
    SegmentPtr segment = borrowed;
    Spans spans;
    each_string(places, bounds, [&, number = numbers.ints()](size_t row, std::optional<Bytes> string) {
      u64 start = uintptr_t(string.value().data);
      spans.add(segment, {segment.get(), nullptr, start, start + string->size, number[row]});
    });
    return spans;
  }

 private:
  static constexpr size_t kMostSwept = 4 << 20;

  struct Place {
    u32 piece, row;
  };
  struct Piece {
    const u8* data;
    u64 rows;
  };

  static const Place* places_in(const Array& places) { return reinterpret_cast<const Place*>(places.values<u32>(NPY_UINT32)); }

  Array rows_array(size_t rows) const {
    Shape shape = shape_;
    shape[0] = npy_intp(rows);
    return new_array(first_.dtype(), shape);
  }

  PLAIT_INLINE const u8* address(u32 piece, u64 row, u64 rows) const {
    if (!PLAIT_LIKELY(piece < pieces_.size() && row + rows <= pieces_[piece].rows)) throw std::out_of_range("a place is outside the pieces");
    return pieces_[piece].data + row * stride_;
  }

  // If so many rows will touch each line of memory anyway, one thread reads the pieces into its cache in order first,
  // which is several times as fast as missing the cache at random.
  bool is_swept(size_t count) const { return size_ <= 16 && bytes_ <= kMostSwept && bytes_ <= 64 * count; }

  void sweep() const {
    for (const Piece& piece : pieces_) {
      for (size_t at = 0, size = piece.rows * stride_; at < size; at += 64) (void)*static_cast<const volatile u8*>(piece.data + at);
    }
  }

  template <size_t Size>
  void copy(const Place* at, size_t count, u8* __restrict to) const {
    const Piece* pieces = pieces_.data();
    const size_t known = pieces_.size(), stride = stride_, size = size_;
    for (size_t i = 0; i < count; i++) {
      auto [piece, row] = at[i];
      if (!PLAIT_LIKELY(piece < known && row < pieces[piece].rows)) throw std::out_of_range("a place is outside the pieces");
      const u8* from = pieces[piece].data + row * stride;
      Size ? void(std::memcpy(to + i * Size, from, Size)) : copy_row(to + i * size, from, size);
    }
  }

  template <class Action>
  void each_string(const Array& places, const Array& bounds, Action action) const {
    if (bounds.size() != places.size() || size_ != 1) throw nb::value_error("the bounds do not fit the places");
    const Place* at = places_in(places);
    const i64* pair = bounds.ints();
    for (size_t row = 0, count = places.size() / 2; row < count; row++, pair += 2) {
      i64 start = pair[0], end = pair[1] < 0 ? ~pair[1] : pair[1];
      if (end < start) throw std::out_of_range("a string ends before it starts");
      action(row, start < 0 ? std::nullopt : std::optional(Bytes{address(at[row].piece, u64(start), u64(end - start)), size_t(end - start)}));
    }
  }

  nb::tuple arrays_;
  Array first_;
  Shape shape_;
  size_t stride_, size_, bytes_ = 0;
  std::vector<Piece> pieces_;
};

// Without branches, since shuffled positions would mispredict every one.
Array find_parts(const Array& splits, const Array& positions) {
  const i64 *bounds = splits.ints(), *at = positions.ints();
  size_t count = positions.size(), parts = std::max<size_t>(splits.size(), 1) - 1;
  Array out = new_array(NPY_INT64, {npy_intp(count)});
  i64* found = out.ints();
  spread(count, parts > 4 ? 3 : 1, [=](size_t begin, size_t end) {
    std::fill(found + begin, found + end, 0);
    for (size_t span = parts; span > 1; span -= span / 2) {
      for (size_t i = begin, half = span / 2; i < end; i++) found[i] += i64(half) & -i64(bounds[size_t(found[i]) + half] <= at[i]);
    }
  });
  return out;
}

Array find_places(const Array& splits, const Array& positions) {
  if (splits.size() < 2) throw nb::value_error("there are no pieces");
  Array parts = find_parts(splits, positions), out = new_array(NPY_UINT32, {npy_intp(positions.size()), 2});
  const i64 *bounds = splits.ints(), *at = positions.ints(), *part = parts.ints();
  u32* to = out.values<u32>(NPY_UINT32);
  for (size_t i = 0, count = positions.size(); i < count; i++) {
    u64 row = u64(at[i] - bounds[part[i]]);
    if (row >> 32) throw nb::value_error("a piece has more than the limit of 2**32 rows");
    *to++ = u32(part[i]), *to++ = u32(row);
  }
  return out;
}

Binder binder([](nb::module_& m) {
  nb::class_<Pieces>(m, "Pieces")
      .def(nb::init<nb::tuple, bool>(), "arrays"_a, "pairs"_a)
      .def("gather", &Pieces::gather, "places"_a)
      .def("unpack", &Pieces::unpack, "places"_a, "outs"_a)
      .def("runs", &Pieces::runs, "places"_a, "splits"_a)
      .def("strings", &Pieces::strings, "places"_a, "bounds"_a, "text"_a)
      .def("spans", &Pieces::spans, "places"_a, "bounds"_a, "numbers"_a);
  m.def("pack", pack, "arrays"_a, "rows"_a, "Columns as rows of bytes, side by side.");
  m.def("find_parts", find_parts, "splits"_a, "positions"_a, "For each position below the last split, the number of the last that is not above it.");
  m.def("find_places", find_places, "splits"_a, "positions"_a, "The same as places for `Pieces`.");
});

}  // namespace
}  // namespace plait::py
