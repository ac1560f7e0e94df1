#include "steps/augment.h"

namespace plait::augment {
namespace {

std::string size_of(const Format& format, Axes axes) { return std::to_string(format.shape[axes.height()]) + " × " + std::to_string(format.shape[axes.height() + 1]); }

std::string extent_of(const Format& format, bool spectrogram) {
  if (!spectrogram) return std::to_string(format.shape[format.rank == 3]) + " samples long";
  return format.rank < 2 ? "flat" : std::to_string(format.shape[format.rank - 2]) + " × " + std::to_string(format.shape[format.rank - 1]);
}

void require_same(const std::string& own, const std::string& first) {
  if (own != first) throw misfit("is " + own + ", but the leaf with which it shares its draws is " + first + ".");
}

}  // namespace

void Augment::run(Row& row) {
  Workspace space(row.in(0), row);
  const Format &format = row.in(0).format, *first = row.step.inputs.size() > 1 ? &row.in(1).format : nullptr;
  if (axes) {
    if (first) require_same(size_of(format, *axes), size_of(*first, first_axes));
    if (first && axes->frames && first_axes.frames) require_same(std::to_string(format.shape[0]) + " frames long", std::to_string(first->shape[0]) + " frames long");
    Picture picture(space, *axes);
    recipe.apply(picture, keys[row.number]);
    picture.settle();
  } else {
    if (!format.rank || (format.rank > 3 && !spectrogram)) throw misfit("has another number of axes in this element.");
    if (first) require_same(extent_of(format, spectrogram), extent_of(*first, spectrogram));
    Sound sound(space);
    recipe.apply(sound, keys[row.number]);
    sound.settle();
  }
  space.finish();
}

}  // namespace plait::augment
