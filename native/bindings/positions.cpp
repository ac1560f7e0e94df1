// Arithmetic on positions that is on the path of every batch. NumPy would do it more slowly, and would give
// up the GIL for each operation, which a busy training thread then keeps for 5 ms.
#include "bindings/python.h"

namespace plait::py {
namespace {

// Neighbouring positions mostly share a quotient, and the rest mostly fit a quick 32-bit division.
class Divider {
 public:
  explicit Divider(u64 divisor) : divisor_(divisor) {
    if (!divisor) throw nb::value_error("division by zero");
  }

  PLAIT_INLINE std::pair<u64, u64> operator()(u64 value) {
    if (value < base_ || value - base_ >= divisor_) {
      quotient_ = (value | divisor_) >> 32 ? value / divisor_ : u32(value) / u32(divisor_);
      base_ = quotient_ * divisor_;
    }
    return {quotient_, value - base_};
  }

 private:
  u64 divisor_, quotient_ = 0, base_ = 0;
};

Array like(const Array& other, int type) { return new_array(type, {npy_intp(other.size())}); }

std::pair<Array, Array> span(u64 epoch, i64 start, size_t count) {
  Array epochs = new_array(NPY_UINT64, {npy_intp(count)}), positions = like(epochs, NPY_INT64);
  std::fill_n(epochs.words(), count, epoch);
  i64* to = positions.ints();
  for (size_t i = 0; i < count; i++) to[i] = i64(u64(start) + i);
  return {epochs, positions};
}

std::pair<Array, Array> divide(const Array& positions, u64 divisor) {
  Array quotients = like(positions, NPY_INT64), remainders = like(positions, NPY_INT64);
  i64 *from = positions.ints(), *high = quotients.ints(), *low = remainders.ints();
  Divider split(divisor);
  for (size_t i = 0, count = positions.size(); i < count; i++) std::tie(high[i], low[i]) = split(u64(from[i]));
  return {quotients, remainders};
}

std::pair<Array, Array> cycle(u64 first_epoch, u64 offset, const Array& positions, u64 length) {
  Array epochs = like(positions, NPY_UINT64), places = like(positions, NPY_INT64);
  i64 *from = positions.ints(), *to = places.ints();
  u64* passes = epochs.words();
  Divider split(length);
  for (size_t i = 0, count = positions.size(); i < count; i++) {
    auto [pass, place] = split(offset + u64(from[i]));
    passes[i] = first_epoch + pass;
    to[i] = i64(place);
  }
  return {epochs, places};
}

std::pair<Array, Array> expand(const Array& epochs, const Array& batches, u64 size, u64 length) {
  const i64* numbers = batches.ints();
  const u64* from = epochs.words();
  if (!size || epochs.size() != batches.size()) throw nb::value_error("bad batches");
  check_positions(numbers, batches.size(), length / size + (length % size != 0));
  auto rows_of = [&](size_t i) { return std::min(size, length - u64(numbers[i]) * size); };
  double total = 0;
  for (size_t i = 0; i < batches.size(); i++) total += double(rows_of(i));
  if (total > 0x1p44) throw std::bad_alloc();
  Array all_epochs = new_array(NPY_UINT64, {npy_intp(total)}), positions = like(all_epochs, NPY_INT64);
  u64* epoch = all_epochs.words();
  i64* position = positions.ints();
  for (size_t i = 0; i < batches.size(); i++) {
    u64 rows = rows_of(i), first = u64(numbers[i]) * size;
    epoch = std::fill_n(epoch, rows, from[i]);
    for (u64 row = 0; row < rows; row++) *position++ = i64(first + row);
  }
  return {all_epochs, positions};
}

std::optional<u64> sole_value(const Array& epochs) {
  const u64* values = epochs.words();
  u64 differences = 0;
  for (size_t i = 0, count = epochs.size(); i < count; i++) differences |= values[i] ^ values[0];
  return differences || !epochs.size() ? std::nullopt : std::optional(values[0]);
}

// The walk of mix_pattern.py through forks whose shares and phases are whole numbers of 2^-63.
std::pair<Array, Array> mix_turns(const Array& shares, const Array& phases, size_t size, const Array& stretches, const Array& offsets) {
  Array owners = like(offsets, NPY_INT64), places = like(offsets, NPY_INT64);
  size_t count = offsets.size();
  if (!size || size & (size - 1) || stretches.size() != count || phases.size() != shares.size()) throw nb::value_error("the arrays do not fit each other");
  const i64 *stretch = stretches.ints(), *offset = offsets.ints();
  check_positions(stretch, count, shares.size() / size);
  const u64 *all_shares = shares.words(), *all_phases = phases.words();
  i64 *owner_of = owners.ints(), *place_of = places.ints();
  for (size_t i = 0; i < count; i++) {
    constexpr u64 kLow = UINT32_MAX;
    u64 owner = 0, arrivals = u64(offset[i]);
    for (size_t step = 1; step < size; step *= 2) {
      size_t fork = size_t(stretch[i]) * size + step + owner;
      u64 share = all_shares[fork], phase = all_phases[fork];
      // arrivals * share + phase, by halves, since it can have 126 bits.
      u64 low = (arrivals & kLow) * (share & kLow) + (phase & kLow);
      u64 middle = (arrivals >> 32) * (share & kLow) + (arrivals & kLow) * (share >> 32) + (phase >> 32) + (low >> 32);
      u64 before = ((arrivals >> 32) * (share >> 32) << 1) + (middle >> 31), rest = (middle & kLow >> 1) << 32 | (low & kLow);
      bool second = !((rest + share) >> 63);
      arrivals = second ? arrivals - before : before, owner += second * step;
    }
    owner_of[i] = i64(owner), place_of[i] = i64(arrivals);
  }
  return {owners, places};
}

Binder binder([](nb::module_& m) {
  m.def("span", span, "epoch"_a, "start"_a, "count"_a, "The epochs and positions of `count` neighbours.");
  m.def("divide", divide, "positions"_a, "divisor"_a, "Quotients and remainders.");
  m.def("cycle", cycle, "first_epoch"_a, "offset"_a, "positions"_a, "length"_a,
        "Epochs and positions of elements offset + positions of passes that begin at an epoch. Both are below 2**63.");
  m.def("expand", expand, "epochs"_a, "batches"_a, "size"_a, "length"_a, "The epochs and positions of the rows of these batches.");
  m.def("mix_turns", mix_turns, "shares"_a, "phases"_a, "size"_a, "stretches"_a, "offsets"_a, "Each offset's input, and its place in that.");
  m.def("sole_value", sole_value, "epochs"_a, "The epoch that all share, if they do.");
});

}  // namespace
}  // namespace plait::py
