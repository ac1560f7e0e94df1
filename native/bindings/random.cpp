// Shuffles and keyed draws, a batch of positions at a time.
#include "kernels/random.h"

#include <algorithm>
#include <numeric>

#include "bindings/python.h"
#include "kernels/window.h"

namespace plait::py {
namespace {

// Calls `shuffle(first row, epochs, positions, count)` on stretches of a copy of the positions.
template <class Shuffle>
Array shuffled(u64 size, const Array& epochs, const Array& positions, u64 nanoseconds_each, Shuffle shuffle) {
  check_same_size(epochs, positions);
  Array out = new_array(NPY_INT64, {npy_intp(positions.size())});
  spread(out.size(), nanoseconds_each, [&, keys = epochs.words(), from = positions.ints(), to = out.ints()](size_t begin, size_t end) {
    check_positions(from + begin, end - begin, size);
    std::copy(from + begin, from + end, to + begin);
    shuffle(begin, keys + begin, to + begin, end - begin);
  });
  return out;
}

template <auto kernel>
Array shuffle_in_parts(u64 seed, u64 size, u64 part, const Array& epochs, const Array& positions) {
  if (!part || part > size) throw nb::value_error("a window or run must hold between one element and all of them");
  return shuffled(size, epochs, positions, 6, [=](size_t, auto... rows) { kernel(seed, size, part, rows...); });
}

Array shuffle_all(u64 seed, u64 size, const Array& epochs, const Array& positions) {
  return shuffled(size, epochs, positions, 6, [=](size_t, auto... rows) { shuffle(seed, size, rows...); });
}

Array shuffle_by_owner(const Array& seeds, const Array& sizes, const Array& owners, const Array& epochs, const Array& positions) {
  check_same_size(seeds, sizes);
  check_same_size(owners, positions);
  auto shuffle = [known = seeds.size(), seed = seeds.words(), size = sizes.ints(), owner = owners.ints()](size_t first, const u64* keys, i64* places, size_t count) {
    for (size_t row = 0; row < count; row++) {
      if (u64(owner[first + row]) >= known || places[row] >= size[owner[first + row]]) throw nb::index_error("a position is out of range");
    }
    shuffle_each(seed, size, known, owner + first, keys, places, count);
  };
  return shuffled(INT64_MAX, epochs, positions, 12, shuffle);
}

Array permute(const Array& keys, const Array& sizes, const Array& positions) {
  check_same_size(keys, sizes, positions);
  Array out = copy_of(NPY_INT64, positions.ints(), positions.size());
  const u64* key = keys.words();
  const i64* size = sizes.ints();
  check_positions(size, sizes.size(), INT64_MAX);
  for (size_t begin = 0, end, count = out.size(); begin < count; begin = end) {
    for (end = begin + 1; end < count && key[end] == key[begin] && size[end] == size[begin];) end++;
    check_positions(out.ints() + begin, end - begin, u64(size[begin]));
    Permutation(key[begin], u64(size[begin])).apply(out.ints() + begin, end - begin);
  }
  return out;
}

Array draw_keys(u64 seed, const Array& epochs, const Array& positions) {
  check_same_size(epochs, positions);
  const u64* from = epochs.words();
  const i64* numbers = positions.ints();
  check_positions(numbers, positions.size(), INT64_MAX);
  Array out = new_array(NPY_UINT64, {npy_intp(positions.size())});
  u64* keys = out.words();
  for (size_t i = 0, count = out.size(); i < count; i++) keys[i] = fold(fold(seed, from[i]), u64(numbers[i]));
  return out;
}

Array mixup_weights(const Array& keys, double alpha, double probability) {
  Array out = new_array(NPY_FLOAT64, {npy_intp(keys.size())});
  const u64* from = keys.words();
  double* to = out.values<double>(NPY_FLOAT64);
  spread(keys.size(), 100, [=](size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++) to[i] = mixup_weight(from[i], alpha, probability);
  });
  return out;
}

// CutMix's draws lie far from those of the weight.
Draws cutmix_draws(u64 key) { return Draws{key}.part(u64(1) << 32); }

Array cutmix_choices(const Array& keys, double probability, double share) {
  Array out = new_array(NPY_BOOL, {npy_intp(keys.size())});
  const u64* from = keys.words();
  for (size_t i = 0, count = keys.size(); i < count; i++) out.data()[i] = Draws{from[i]}.chance(0, probability) && cutmix_draws(from[i]).chance(0, share);
  return out;
}

Array cutmix_windows(const Array& keys, i64 height, i64 width, double alpha) {
  Array out = new_array(NPY_INT64, {npy_intp(keys.size()), 5});
  const u64* from = keys.words();
  for (size_t i = 0, count = keys.size(); i < count; i++) store(out.data() + i * sizeof(Window), cutmix_window(cutmix_draws(from[i]), height, width, alpha));
  return out;
}

std::pair<Array, Array> buffer_steps(u64 key, u64 step, size_t size, size_t fresh, size_t count) {
  if (count > size + fresh || (count && !size)) throw nb::value_error("more outputs than elements");
  std::vector<i64> slots(size);
  std::iota(slots.begin(), slots.end(), 0);
  Array out = new_array(NPY_INT64, {npy_intp(count)});
  size_t left = shuffle_buffer(key, step, slots.data(), size, i64(size), i64(size + fresh), out.ints(), count);
  return {out, copy_of(NPY_INT64, slots.data(), left)};
}

Binder binder([](nb::module_& m) {
  m.def("scramble", scramble, "number"_a);
  m.def("fold", fold, "key"_a, "number"_a);
  m.def("shuffle", shuffle_all, "seed"_a, "size"_a, "epochs"_a, "positions"_a);
  m.def("shuffle_each", shuffle_by_owner, "seeds"_a, "sizes"_a, "owners"_a, "epochs"_a, "positions"_a, "`shuffle`, with the seed and size of each row's owner.");
  m.def("shuffle_windows", shuffle_in_parts<shuffle_windows>, "seed"_a, "size"_a, "window"_a, "epochs"_a, "positions"_a);
  m.def("shuffle_runs", shuffle_in_parts<shuffle_runs>, "seed"_a, "size"_a, "run"_a, "epochs"_a, "positions"_a);
  m.def("permute", permute, "keys"_a, "sizes"_a, "positions"_a, "Each position's image under the permutation of its own key and size.");
  m.def("shuffle_buffer", buffer_steps, "key"_a, "step"_a, "size"_a, "fresh"_a, "count"_a,
        "Rows of the buffer followed by the fresh elements: those that come out, and those left in the buffer.");
  m.def("draw_keys", draw_keys, "seed"_a, "epochs"_a, "positions"_a, "fold(fold(seed, epoch), position) for each element.");
  m.def("cutmix_choices", cutmix_choices, "keys"_a, "probability"_a, "share"_a, "Whether each element is CutMixed.");
  m.def("cutmix_windows", cutmix_windows, "keys"_a, "height"_a, "width"_a, "alpha"_a, "For each element its top, left, height and width, and a 0.");
  m.def("mixup_weights", mixup_weights, "keys"_a, "alpha"_a, "probability"_a);
});

}  // namespace
}  // namespace plait::py
