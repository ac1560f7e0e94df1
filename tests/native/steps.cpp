// Random recipes on odd pictures and sounds of exact size, for the sanitizers. The accelerated kernels must give the
// bytes of their portable twins.
#include <cmath>

#include "harness.h"
#include "steps/augment.h"

using namespace plait;
using namespace plait::augment;

struct Dice {
  i64 below(i64 count) { return draws.below(next++, count); }
  double between(double low, double high) { return draws.between(next++, low, high); }
  i64 side() { return 1 + below(below(3) ? 40 : 3); }

  Draws draws;
  u64 next = 0;
};

static augment::Step picture_step(Dice& dice) {
  i64 height = dice.side(), width = dice.side();
  Resampling how{Interpolation(dice.below(3)), dice.below(4) != 0};
  Fill fill{{dice.between(0, 1) < 0.5 ? 0.0 : 1.0}, 1};
  switch (dice.below(17)) {
    case 0: return augment::resize(height, width, how);
    case 1: return resize_by_side(height, dice.below(2) * 50, how);
    case 2: return random_scale({0.01, 3});
    case 3: return center_crop(height, width, fill);
    case 4: return random_crop(height, width, {0, 3, 90, 1}, dice.below(2), Padding(dice.below(4)), fill);
    case 5: return random_resized_crop(height, width, {0, 1.5}, {0.1, 9}, how);
    case 6: return random_flip(dice.below(2), 0.8);
    case 7: return random_clip(size_t(1 + dice.below(4)), size_t(1 + dice.below(3)));
    case 8: return random_affine({{-180, 180}, {1, 1}, {1e-4, dice.below(2) ? 2 : 1e4}, {-90, 90}, {0, dice.below(2) * 90.0}, {}}, how.interpolation, fill);
    case 9: return color_jitter({Range{0, 9}, Range{0, 9}, Range{0, 9}, Range{-0.5, 0.5}});
    case 10: return random_grayscale(1);
    case 11: return random_solarize(0.5, 1);
    case 12: return gaussian_blur(height | 1, width | 1, {0.01, 9});
    case 13: return random_erasing(1, {0, 1}, {0.1, 9}, std::vector<double>(size_t(dice.below(2)), 1));
    case 14: return rand_augment(3, dice.below(31), 31, how.interpolation, fill);
    case 15: return trivial_augment_wide(31, how.interpolation, fill);
    default: return random_apply({picture_step(dice), picture_step(dice)}, 0.7);
  }
}

static augment::Step mel_step(Dice& dice) {
  size_t length = size_t(dice.side() * dice.side());
  std::vector<float> filter(length / 2 + 1, 0.5f);
  return log_mel({8000, size_t(dice.side()), dice.below(2) != 0, Padding(dice.below(4)), 0, std::vector<float>(length, 1), {filter, std::vector<float>(filter.size()), filter}});
}

// The result's bytes, with every NaN alike, or the error's text.
static std::string outcome(const Recipe& recipe, const View& input, std::optional<Axes> axes, u64 key) {
  Given given({input});
  Augment augmenting(recipe, &key, axes, {}, false);
  Program program(1);
  program.want(program.add(augmenting, {program.add(given, {})}), 1, nullptr, {});
  try {
    program.pass()->run_to_end();
  } catch (const DataError& error) {
    return error.what();
  }
  const Value& result = program.steps[1].outputs[0].apart[0];
  REQUIRE(result.bytes.size == result.format.bytes());
  std::string bytes(result.bytes.text());
  as_arithmetic(result.format.type, [&](auto zero) {
    for (size_t at = 0; at < bytes.size(); at += sizeof zero) {
      if (std::isnan(double(load<decltype(zero)>(result.bytes.data + at)))) bytes.replace(at, sizeof zero, sizeof zero, 'n');
    }
  });
  return bytes;
}

static void check(u64 seed) {
  Dice dice{{seed}};
  const Format kTypes[] = {{Type::U8, 1}, {Type::U8, 1}, {Type::F32, 4}, {Type::F64, 8}, {Type::I64, 8}};
  Format format = kTypes[dice.below(5)];
  Recipe recipe;
  std::optional<Axes> axes;
  if (seed % 4) {
    axes = {dice.below(4) == 0, dice.below(6) == 0};
    if (axes->frames) format.shape[format.rank++] = dice.below(4);
    format.shape[format.rank++] = dice.side() - (dice.below(40) == 0), format.shape[format.rank++] = dice.side();
    if (i64 channels = dice.below(8)) format.shape[format.rank++] = channels > 5 ? 3 : channels;
    for (i64 count = 1 + dice.below(4); count--;) recipe.steps.push_back(picture_step(dice));
    if (dice.below(3) == 0) recipe.steps.push_back(normalize({0.5}, {0.2}, dice.below(2), kTypes[2 + dice.below(2)]));
    if (dice.below(3) == 0) recipe.steps.push_back(random_erasing(1, {0, 1}, {0.1, 9}, {}));
  } else {
    i64 rank = 1 + dice.below(3);
    if (rank == 3) format.shape[format.rank++] = dice.below(3);
    format.shape[format.rank++] = dice.below(3) ? dice.below(900) : dice.below(2);
    if (rank > 1) format.shape[format.rank++] = dice.below(4);
    if (dice.below(2)) recipe.steps.push_back(random_excerpt(size_t(dice.side() * 9)));
    if (dice.below(2)) recipe.steps.push_back(random_gain({-600, 600}));
    recipe.steps.push_back(mel_step(dice));
    if (dice.below(2)) recipe.steps.push_back(spec_augment(9, 9, 3, 0));
  }
  // It may start at any address, as it does in a record.
  size_t shift = size_t(dice.below(2));
  std::unique_ptr<u8[]> memory(new u8[shift + format.bytes()]);
  bool spoilt = dice.below(5) == 0;
  for (size_t i = 0; i < format.items(); i++) {
    double value = format.type == Type::F32 || format.type == Type::F64 ? (spoilt && i % 7 == 0 ? NAN : dice.between(0, 1)) : double(dice.below(256));
    REQUIRE(store_number(format.type, value, memory.get() + shift + i * format.item_bytes));
  }
  View input{{memory.get() + shift, format.bytes()}, format, true};
  set_accelerated(false);
  std::string portable = outcome(recipe, input, axes, seed);
  set_accelerated(true);
  if (outcome(recipe, input, axes, seed) != portable) std::fprintf(stderr, "the twins differ for seed %llu\n", (unsigned long long)seed), std::abort();
}

int main(int count, char** arguments) {
  for (u64 seed = 0, end = count > 1 ? std::strtoull(arguments[1], nullptr, 10) : 8000; seed < end; seed++) check(seed);
  std::puts("steps: ok");
}
