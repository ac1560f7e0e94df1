// Every step. Their arguments are those of plait.image, plait.audio and plait.video, checked there.
#pragma once

#include <array>

#include "steps/picture.h"

namespace plait::augment {

// geometry.cpp

Step resize(i64 height, i64 width, Resampling how);
// The shorter side becomes `shorter`, and the longer at most `longest`. Either may be 0 for none.
Step resize_by_side(i64 shorter, i64 longest, Resampling how);
Step random_scale(Range factor);
Step center_crop(i64 height, i64 width, Fill fill);
// The margins are left, top, right and bottom.
Step random_crop(i64 height, i64 width, std::array<i64, 4> margins, bool pad_if_needed, Padding padding, Fill fill);
Step random_resized_crop(i64 height, i64 width, Range scale, Range ratio, Resampling how);
Step random_flip(bool across, double probability);
Step random_clip(size_t frames, size_t stride);

using Point = std::pair<double, double>;

struct AffineRanges {
  Range degrees;
  Point translate;
  Range scale, shear_x, shear_y;
  std::optional<Point> centre;
};

Step random_affine(AffineRanges ranges, Interpolation interpolation, Fill fill);
// Angles are in radians, and turn clockwise.
Motion motion_of(Point centre, double angle, Point shift = {}, double scale = 1, Point shear = {});

// colours.cpp

// The ranges are of brightness, contrast, saturation and hue.
Step color_jitter(std::array<std::optional<Range>, 4> ranges);
Step random_grayscale(double probability);
Step random_solarize(double threshold, double probability);
Step gaussian_blur(i64 height, i64 width, Range sigma);
// With no values, it fills with noise.
Step random_erasing(double probability, Range scale, Range ratio, std::vector<double> values);

// policies.cpp

Step rand_augment(size_t operations, i64 magnitude, i64 bins, Interpolation interpolation, Fill fill);
Step trivial_augment_wide(i64 bins, Interpolation interpolation, Fill fill);

// normalize.cpp

// `result` is the format of one number.
Step normalize(std::vector<double> mean, std::vector<double> deviation, bool planar, Format result);

// sound.cpp and log_mel.cpp

// (samples), (samples, channels) or (stems, samples, channels), and after `log_mel` (..., mels, frames).
struct Sound : Target {
  explicit Sound(Workspace& space) : space(space) {}

  // Decodes it, if that is still to be done.
  void settle();
  size_t time_axis() const { return space.now.format.rank == 3; }

  Workspace& space;
};

Step random_excerpt(size_t samples);
Step random_gain(Range decibels);
Step spec_augment(i64 mels, i64 frames, size_t count, double fill);

struct MelSettings {
  u32 sample_rate;
  size_t hop;
  bool centred;
  Padding padding;
  float epsilon;
  std::vector<float> window;                // as long as the transform
  std::vector<std::vector<float>> filters;  // for each mel, the weight of each bin
};

Step log_mel(MelSettings settings);

}  // namespace plait::augment
