// A picture, a clip or a mask under `augment`.
//
// Crops, flips, one resize and a choice of frames are only noted, until a step needs the pixels. They are then made in
// one pass, from as little of the source as that takes, and a source that is still encoded is decoded only there.
#pragma once

#include "pixels/colour.h"
#include "steps/scene.h"

namespace plait::augment {

// What the axes of a leaf are: (frames, height, width, channels), of which the first and last may be missing.
struct Axes {
  bool frames = false, mask = false;
  bool planar = false;  // the channels come before the height

  size_t height() const { return size_t(frames) + planar; }
};

class Picture : public Scene {
 public:
  Picture(Workspace& space, Axes axes);

  void crop(const Window& window, Padding padding, const Fill& fill) override;
  void resize(i64 height, i64 width, Resampling how) override;
  void flip(bool across) override { (across ? columns_ : rows_).reversed ^= true; }
  void move(const Motion& motion, Interpolation interpolation, const Fill& fill) override;
  void keep_frames(const std::function<Span(size_t)>& choose) override;
  Picture* colours() override { return axes_.mask ? nullptr : this; }

  // Does what has been noted.
  void settle();
  // Replaces each frame by what `change` makes of it. The picture must be of an arithmetic type.
  void change_frames(const std::function<void(const Frame&)>& change);
  // The same, for steps that know only grey and RGB. With `bounded`, floats must lie from about 0 to 1.
  void change_colours(bool bounded, const std::function<void(const Frame&)>& change);
  // The bytes of a pixel that has these values: one, or one for each channel.
  std::vector<u8> pixel(const std::vector<double>& values, const char* name) const;

  Workspace& space() const { return space_; }
  const Format& format() const { return space_.now.format; }
  size_t frames() const { return times_.count; }
  size_t channels() const { return channels_; }
  bool planar() const { return axes_.planar; }
  // Starts again from the workspace's array, which a step has replaced.
  void adopt(bool planar);

 private:
  struct Resizing {
    Stretch rows, columns;  // of the source
    i64 height, width;
    Resampling how;
  };

  size_t pixel_bytes() const { return channels_ * format().item_bytes; }
  std::vector<u8> filling(const Fill& fill) const;
  void require_arithmetic(const char* doing) const;
  // Makes the next array, of this size, calling `draw` with these rows and columns of each frame.
  void redraw(i64 height, i64 width, Stretch rows, Stretch columns, const std::function<void(const Region&, u8* to)>& draw);
  void gather(Picks rows, Picks columns, const u8* fill);

  Workspace& space_;
  Axes axes_;
  size_t channels_;
  // What has been noted. The rows and columns are of the resized picture if there is a resize, else of the source.
  std::optional<Resizing> resizing_;
  Stretch rows_, columns_;
  Span times_;
};

}  // namespace plait::augment
