// The kernels through which steps join a row program.
#pragma once

#include "steps/steps.h"

namespace plait::augment {

// Inputs: a leaf, and perhaps the element's first leaf, whose size it must share. The recipe and keys must outlive it.
struct Augment : Kernel {
  // With no axes, the leaves are sounds; with `spectrogram`, they are that already.
  Augment(const Recipe& recipe, const u64* keys, std::optional<Axes> axes, Axes first_axes, bool spectrogram)
      : recipe(recipe), keys(keys), axes(axes), first_axes(first_axes), spectrogram(spectrogram) {}

  void run(Row& row) override;
  u64 cost(size_t rows, u64& read) const override { return 4 * recipe.steps.size() * (read + 64 * rows); }
  int demand(size_t input, int) const override { return input ? kFormat : kPart; }

  const Recipe& recipe;
  const u64* keys;
  std::optional<Axes> axes;
  Axes first_axes;
  bool spectrogram;
};

// Input: a picture. It gives its height and width, and needs no pixels.
struct Measure : Kernel {
  explicit Measure(Axes axes) : axes(axes) {}

  void run(Row& row) override { std::memcpy(row.make({Type::I64, 8, 1, {2, 1, 1, 1}}), row.in(0).format.shape + axes.height(), 16); }
  int demand(size_t, int) const override { return kFormat; }

  Axes axes;
};

}  // namespace plait::augment
