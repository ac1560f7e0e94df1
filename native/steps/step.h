// The steps of `augment`. Each is a pure function of its target and its draws, so the leaves of an element, which get
// the same draws, move alike. The formulas of the draws are in docs/reference/formulas.md and frozen.
#pragma once

#include <functional>

#include "kernels/random.h"
#include "runtime/program.h"

namespace plait::augment {

// One leaf of one element, on its way through the steps: a picture, a sound or boxes.
struct Target {
  virtual ~Target() = default;
};

// Samples or frames that lie `stride` apart. Those past the end stand for padding.
struct Span {
  size_t first, count, stride;
};

struct Step {
  std::function<void(Target&, Draws)> apply;
  // If it keeps only some of so many samples or frames: which.
  std::function<Span(Draws, size_t length)> span = {};
};

// A step for one kind of target.
template <class Kind, class Apply>
Step step_of(Apply apply) {
  return {[apply](Target& target, Draws draws) { apply(dynamic_cast<Kind&>(target), draws); }};
}

// A leaf that a step cannot take. The reason has no subject. The feature sets it apart from a decoder's error.
inline DataError misfit(const std::string& reason) {
  DataError error(DataError::Parse, reason);
  return error.feature = "step", error;
}

// Steps that run in order. In a view they are numbered on from the shared ones, and its name salts their draws.
struct Recipe {
  Draws draws(u64 element, size_t step) const {
    u64 key = fold(element, first_number + step);
    return {view ? fold(key, *view) : key};
  }
  void apply(Target& target, u64 element) const {
    for (size_t step = 0; step < steps.size(); step++) steps[step].apply(target, draws(element, step));
  }

  std::vector<Step> steps;
  u64 first_number = 0;
  std::optional<u64> view;
};

Step random_apply(std::vector<Step> steps, double probability);

// An array, and the memory for what the steps make of it in turn.
class Workspace {
 public:
  Workspace(const View& input, Row& row) : now(input), row_(row) {}

  // The values, aligned.
  const u8* values();
  // The same, to be changed where they are.
  u8* writable();
  // Memory for the next array, which it is from then on. The one before lasts until the next call.
  u8* next(const Format& format);
  // Gives the row its value.
  void finish();

  View now;

 private:
  Row& row_;
  Buffer spare_;
  bool own_ = false;
};

}  // namespace plait::augment
