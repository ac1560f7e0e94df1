// What the steps for pictures work on. Geometry moves pictures, masks and boxes alike, and colours are a picture's alone.
#pragma once

#include "kernels/window.h"
#include "pixels/warp.h"
#include "steps/step.h"

namespace plait::augment {

class Picture;

// For the pixels that a step leaves empty.
struct Fill {
  std::vector<double> picture = {0};  // one value, or one for each channel
  std::optional<double> mask;
};

// An affine transform, from the picture to the result and back.
struct Motion {
  Affine forward, back;
};

class Scene : public Target {
 public:
  Scene(i64 height, i64 width) : height_(height), width_(width) {}

  i64 height() const { return height_; }
  i64 width() const { return width_; }

  // The window overlaps it or not, and may reach beyond it.
  virtual void crop(const Window& window, Padding padding = Padding::Constant, const Fill& fill = {}) = 0;
  virtual void resize(i64 height, i64 width, Resampling how) = 0;
  virtual void flip(bool across) = 0;
  virtual void move(const Motion& motion, Interpolation interpolation, const Fill& fill) = 0;
  // Keeps the frames that `choose` gives for their number, if it has any.
  virtual void keep_frames(const std::function<Span(size_t)>& /*choose*/) {}
  // Null for what has no colours.
  virtual Picture* colours() { return nullptr; }

 protected:
  i64 height_, width_;
};

// Boxes as (left, top, right, bottom) in pixels. Each step clips them, and notes those that have left the picture.
class Boxes : public Scene {
 public:
  Boxes(i64 height, i64 width, double* corners, u8* kept, size_t count) : Scene(height, width), corners_(corners), kept_(kept), count_(count) {
    apply({}, height, width);
  }

  void crop(const Window& window, Padding, const Fill&) override { apply({1, 0, -double(window.left), 0, 1, -double(window.top)}, window.height, window.width); }
  void resize(i64 height, i64 width, Resampling) override { apply({double(width) / double(width_), 0, 0, 0, double(height) / double(height_), 0}, height, width); }
  void flip(bool across) override { apply(across ? Affine{-1, 0, double(width_), 0, 1, 0} : Affine{1, 0, 0, 0, -1, double(height_)}, height_, width_); }
  void move(const Motion& motion, Interpolation, const Fill&) override { apply(motion.forward, height_, width_); }

 private:
  void apply(const Affine& forward, i64 height, i64 width);

  double* corners_;
  u8* kept_;
  size_t count_;
};

}  // namespace plait::augment
