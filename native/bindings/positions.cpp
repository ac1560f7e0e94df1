// Arithmetic on positions that is on the path of every batch. NumPy would do it more slowly, and would give
// up the GIL for each operation, which a busy training thread then keeps for 5 ms.
#include <algorithm>
#include <numeric>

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
    if ((value < base_) | (value - base_ >= divisor_)) {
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
  spread(positions.size(), 2, [=, first = Divider(divisor)](size_t begin, size_t end) {
    Divider split = first;
    for (size_t i = begin; i < end; i++) std::tie(high[i], low[i]) = split(u64(from[i]));
  });
  return {quotients, remainders};
}

std::pair<Array, Array> cycle(u64 first_epoch, u64 offset, const Array& positions, u64 length) {
  Array epochs = like(positions, NPY_UINT64), places = like(positions, NPY_INT64);
  i64 *from = positions.ints(), *to = places.ints();
  u64* passes = epochs.words();
  spread(positions.size(), 2, [=, first = Divider(length)](size_t begin, size_t end) {
    Divider split = first;
    for (size_t i = begin; i < end; i++) {
      auto [pass, place] = split(offset + u64(from[i]));
      passes[i] = first_epoch + pass, to[i] = i64(place);
    }
  });
  return {epochs, places};
}

// Each of `passes` is an owner's first epoch, offset and length.
std::pair<Array, Array> cycle_each(const Array& passes, const Array& owners, const Array& positions) {
  check_same_size(owners, positions);
  Array epochs = like(positions, NPY_UINT64), places = like(positions, NPY_INT64);
  auto* table = reinterpret_cast<const u64(*)[3]>(passes.words());
  spread(owners.size(), 3, [=, known = passes.size() / 3, owner = owners.ints(), from = positions.ints(), epoch = epochs.words(), to = places.ints()](size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++) {
      if (u64(owner[i]) >= known || !table[owner[i]][2]) throw nb::index_error("an owner is out of range, or empty");
      auto [first, offset, length] = table[owner[i]];
      u64 place = offset + u64(from[i]), pass = place < length ? 0 : place / length;
      epoch[i] = first + pass, to[i] = i64(place - pass * length);
    }
  });
  return {epochs, places};
}

std::pair<Array, Array> expand(const Array& epochs, const Array& batches, u64 size, u64 length) {
  const i64* numbers = batches.ints();
  const u64* from = epochs.words();
  if (!size || epochs.size() != batches.size()) throw nb::value_error("bad batches");
  check_positions(numbers, batches.size(), length / size + (length % size != 0));
  auto rows_of = [&](size_t i) { return std::min(size, length - u64(numbers[i]) * size); };
  std::vector<size_t> firsts(batches.size() + 1);
  for (size_t i = 0; i < batches.size(); i++) {
    if ((firsts[i + 1] = firsts[i] + rows_of(i)) > u64(1) << 44) throw std::bad_alloc();
  }
  Array all_epochs = new_array(NPY_UINT64, {npy_intp(firsts.back())}), positions = like(all_epochs, NPY_INT64);
  spread(batches.size(), 2 * std::min(size, length), [&, epoch = all_epochs.words(), position = positions.ints()](size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++) {
      std::fill(epoch + firsts[i], epoch + firsts[i + 1], from[i]);
      std::iota(position + firsts[i], position + firsts[i + 1], i64(u64(numbers[i]) * size));
    }
  });
  return {all_epochs, positions};
}

std::optional<u64> sole_value(const Array& epochs) {
  const u64* values = epochs.words();
  u64 differences = 0;
  for (size_t i = 0, count = epochs.size(); i < count; i++) differences |= values[i] ^ values[0];
  return differences || !epochs.size() ? std::nullopt : std::optional(values[0]);
}

// The walk of mix_pattern.py through forks whose shares and phases are whole numbers of 2^-63.
// With no `stretches`, all are in the first.
std::pair<Array, Array> mix_turns(const Array& shares, const Array& phases, size_t size, const std::optional<Array>& stretches, const Array& offsets) {
  Array owners = like(offsets, NPY_INT64), places = like(offsets, NPY_INT64);
  size_t count = offsets.size(), levels = 0;
  if (!size || size & (size - 1) || (stretches && stretches->size() != count) || phases.size() != shares.size() || shares.size() < size) {
    throw nb::value_error("the arrays do not fit each other");
  }
  const i64 *stretch = stretches ? stretches->ints() : nullptr, *offset = offsets.ints();
  if (stretch) check_positions(stretch, count, shares.size() / size);
  while (size >> ++levels) {
  }
  // A level at a time, since each step of one walk waits for the last.
  auto walk = [=, all_shares = shares.words(), all_phases = phases.words(), owner = owners.ints(), place = places.ints()](size_t begin, size_t end) {
    std::fill(owner + begin, owner + end, 0), std::copy(offset + begin, offset + end, place + begin);
    for (size_t step = 1; step < size; step *= 2) {
      for (size_t i = begin; i < end; i++) {
        constexpr u64 kLow = UINT32_MAX;
        size_t fork = (stretch ? size_t(stretch[i]) * size : 0) + step + size_t(owner[i]);
        u64 share = all_shares[fork], phase = all_phases[fork], arrivals = u64(place[i]);
        // arrivals * share + phase, by halves, since it can have 126 bits.
        u64 low = (arrivals & kLow) * (share & kLow) + (phase & kLow);
        u64 middle = (arrivals >> 32) * (share & kLow) + (arrivals & kLow) * (share >> 32) + (phase >> 32) + (low >> 32);
        u64 before = ((arrivals >> 32) * (share >> 32) << 1) + (middle >> 31), rest = (middle & kLow >> 1) << 32 | (low & kLow);
        u64 second = ((rest + share) >> 63) - 1;
        place[i] = i64(before + (second & (arrivals - 2 * before))), owner[i] += i64(second & step);
      }
    }
  };
  spread(count, 2 * levels, walk);
  return {owners, places};
}

Binder binder([](nb::module_& m) {
  m.def("span", span, "epoch"_a, "start"_a, "count"_a, "The epochs and positions of `count` neighbours.");
  m.def("divide", divide, "positions"_a, "divisor"_a, "Quotients and remainders.");
  m.def("cycle", cycle, "first_epoch"_a, "offset"_a, "positions"_a, "length"_a,
        "Epochs and positions of elements offset + positions of passes that begin at an epoch. Both are below 2**63.");
  m.def("cycle_each", cycle_each, "passes"_a, "owners"_a, "positions"_a, "`cycle`, with the passes of each row's owner.");
  m.def("expand", expand, "epochs"_a, "batches"_a, "size"_a, "length"_a, "The epochs and positions of the rows of these batches.");
  m.def("mix_turns", mix_turns, "shares"_a, "phases"_a, "size"_a, "stretches"_a.none(), "offsets"_a, "Each offset's input, and its place in that.");
  m.def("sole_value", sole_value, "epochs"_a, "The epoch that all share, if they do.");
});

}  // namespace
}  // namespace plait::py
