#include "steps/picture.h"

#include <algorithm>
#include <cstdio>

namespace plait::augment {
namespace {

constexpr i64 kMostPixels = 1 << 26;

void require_size(i64 height, i64 width, i64 most) {
  if (height > kMostPixels || width > kMostPixels || height * width > most) {
    throw misfit("would be " + std::to_string(height) + " × " + std::to_string(width) + ", more than the limit of 2**26 pixels.");
  }
}

// The part of a stretch that starts at its own `first`.
Stretch within(Stretch whole, i64 first, i64 count) {
  return {whole.reversed ? whole[size_t(first + count - 1)] : whole[size_t(first)], size_t(count), whole.reversed};
}

Picks places(Stretch stretch) {
  Picks picks(stretch.count);
  for (size_t i = 0; i < picks.size(); i++) picks[i] = i64(stretch[i]);
  return picks;
}

// Numbers the picks from the lowest, and gives those that they span.
Stretch narrow(Picks& picks) {
  i64 low = INT64_MAX, high = *std::max_element(picks.begin(), picks.end());
  if (high < 0) return {0, 1};
  for (i64 place : picks) low = place < 0 ? low : std::min(low, place);
  for (i64& place : picks) place -= place < 0 ? 0 : low;
  return {size_t(low), size_t(high - low + 1)};
}

}  // namespace

Picture::Picture(Workspace& space, Axes axes) : Scene(0, 0), space_(space), axes_(axes) {
  u32 least = 2 + axes.frames + axes.planar;
  if (format().rank < least || format().rank > 3u + axes.frames || !format().item_bytes) throw misfit("has another number of axes in this element.");
  if (!format().items()) throw misfit("is empty.");
  adopt(axes.planar);
}

void Picture::adopt(bool planar) {
  axes_.planar = planar;
  const i64* shape = format().shape;
  size_t at = axes_.height();
  height_ = shape[at], width_ = shape[at + 1], channels_ = size_t(shape[planar ? at - 1 : at + 2]);
  resizing_.reset();
  rows_ = {0, size_t(height_)}, columns_ = {0, size_t(width_)}, times_ = {0, axes_.frames ? size_t(shape[0]) : 1, 1};
}

void Picture::redraw(i64 height, i64 width, Stretch rows, Stretch columns, const std::function<void(const Region&, u8*)>& draw) {
  if (axes_.planar) throw std::logic_error("a channels-first picture cannot be redrawn");
  size_t at = axes_.height(), pixel = pixel_bytes(), stride = size_t(format().shape[at + 1]) * pixel, frame_bytes = size_t(format().shape[at]) * stride;
  require_size(height, width, std::max(kMostPixels, i64(frame_bytes / pixel)));
  space_.values();
  View source = space_.now;
  Format result = source.format;
  size_t last = axes_.frames ? size_t(result.shape[0]) - 1 : 0;
  if (axes_.frames) result.shape[0] = i64(times_.count);
  result.shape[at] = height, result.shape[at + 1] = width;
  u8* to = space_.next(result);
  Buffer scratch;
  for (size_t i = 0; i < times_.count; i++, to += size_t(height * width) * pixel) {
    if (source.decode_part) {
      draw(source.decode_part(source, {i64(rows.first), i64(columns.first), i64(rows.count), i64(columns.count)}, scratch), to);
      continue;
    }
    size_t time = std::min(times_.first + i * times_.stride, last);
    const u8* frame = source.deferred ? source.deferred->fetch(time, 1, scratch) : source.bytes.data + time * frame_bytes;
    draw({frame + rows.first * stride + columns.first * pixel, stride, double(rows.count), double(columns.count)}, to);
  }
  adopt(false);
}

void Picture::gather(Picks rows, Picks columns, const u8* fill) {
  Stretch used_rows = narrow(rows), used_columns = narrow(columns);
  redraw(i64(rows.size()), i64(columns.size()), used_rows, used_columns, [&, pixel = pixel_bytes()](const Region& from, u8* to) {
    pick(from, rows, columns, pixel, fill, to);
  });
}

void Picture::settle() {
  const View& now = space_.now;
  if (!resizing_) {
    size_t at = axes_.height();
    bool same_frames = !axes_.frames || (!times_.first && times_.stride == 1 && i64(times_.count) == now.format.shape[0]);
    bool same = same_frames && height_ == now.format.shape[at] && width_ == now.format.shape[at + 1] && !rows_.reversed && !columns_.reversed;
    if (!same || now.decode_part || now.deferred) gather(places(rows_), places(columns_), nullptr);
    return;
  }
  Resizing plan = *resizing_;
  if (plan.how.interpolation == Interpolation::Nearest) {
    auto nearest = [](Stretch source, i64 side, Stretch wanted) {
      Picks all = nearest_places(0, double(source.count) / double(side), wanted.first + wanted.count, source.count), picks = places(wanted);
      for (i64& place : picks) place = i64(source.first) + (all[size_t(place)] < 0 ? i64(source.count) - 1 : all[size_t(place)]);
      return picks;
    };
    return gather(nearest(plan.rows, plan.height, rows_), nearest(plan.columns, plan.width, columns_), nullptr);
  }
  Filter down(double(plan.rows.count), size_t(plan.height), rows_, plan.how), across(double(plan.columns.count), size_t(plan.width), columns_, plan.how);
  Stretch rows = down.narrow(), columns = across.narrow();
  rows.first += plan.rows.first, columns.first += plan.columns.first;
  redraw(height_, width_, rows, columns, [&, type = now.format.type](const Region& from, u8* to) {
    as_arithmetic(type, [&](auto zero) { resample<decltype(zero)>(from, down, across, channels_, to); });
  });
}

void Picture::crop(const Window& window, Padding padding, const Fill& fill) {
  i64 top = std::clamp<i64>(window.top, 0, height_ - 1), left = std::clamp<i64>(window.left, 0, width_ - 1);
  i64 height = std::clamp<i64>(window.top + window.height, top + 1, height_) - top, width = std::clamp<i64>(window.left + window.width, left + 1, width_) - left;
  bool inside = top == window.top && left == window.left && height == window.height && width == window.width;
  if (inside || padding == Padding::Constant || padding == Padding::Edge) {
    rows_ = within(rows_, top, height_ = height), columns_ = within(columns_, left, width_ = width);
    if (inside) return;
  } else {
    top = left = 0;
  }
  require_size(window.height, window.width, kMostPixels);
  std::vector<u8> empty = padding == Padding::Constant ? filling(fill) : std::vector<u8>();
  if (resizing_) settle();
  auto padded = [&](Stretch kept, i64 first, i64 count) {
    Picks picks(static_cast<size_t>(count));
    for (i64& place : picks) place = (place = padded_place(first++, i64(kept.count), padding)) < 0 ? -1 : i64(kept[size_t(place)]);
    return picks;
  };
  gather(padded(rows_, window.top - top, window.height), padded(columns_, window.left - left, window.width), empty.data());
}

void Picture::resize(i64 height, i64 width, Resampling how) {
  if (axes_.mask) how.interpolation = Interpolation::Nearest;
  bool nearest = how.interpolation == Interpolation::Nearest;
  if (!nearest) require_arithmetic("interpolated");
  if (height == height_ && width == width_) return;
  require_size(height, width, INT64_MAX);
  // A filter is symmetric, so a flip can wait until after it. The nearest of two pixels is always the second.
  if (resizing_ || (nearest && (rows_.reversed || columns_.reversed))) settle();
  resizing_ = {rows_, columns_, height, width, how};
  rows_ = {0, size_t(height_ = height), rows_.reversed}, columns_ = {0, size_t(width_ = width), columns_.reversed};
}

void Picture::move(const Motion& motion, Interpolation interpolation, const Fill& fill) {
  if (axes_.mask) interpolation = Interpolation::Nearest;
  if (interpolation != Interpolation::Nearest) require_arithmetic("interpolated");
  std::vector<u8> empty = filling(fill);
  if (motion.back.is_identity()) return;
  if (resizing_ || rows_.reversed || columns_.reversed) settle();
  redraw(height_, width_, rows_, columns_, [&, type = format().type, pixel = pixel_bytes()](const Region& from, u8* to) {
    warp(from, motion.back, interpolation, type, channels_, pixel, empty.data(), to);
  });
}

void Picture::keep_frames(const std::function<Span(size_t)>& choose) {
  if (!axes_.frames) return;
  if (times_.first || times_.stride != 1 || i64(times_.count) != format().shape[0]) settle();
  times_ = choose(times_.count);
}

void Picture::change_frames(const std::function<void(const Frame&)>& change) {
  require_arithmetic("recoloured");
  settle();
  redraw(height_, width_, rows_, columns_, [&, type = format().type](const Region& from, u8* to) {
    change({from.data, to, type, size_t(height_), size_t(width_), channels_});
  });
}

void Picture::change_colours(bool bounded, const std::function<void(const Frame&)>& change) {
  if (channels_ != 1 && channels_ != 3) throw misfit("has " + std::to_string(channels_) + " channels, but colours can be changed only in 1 or 3.");
  change_frames([&](const Frame& frame) {
    as_arithmetic(frame.type, [&](auto zero) {
      const auto* values = reinterpret_cast<const decltype(zero)*>(frame.from);
      // Interpolation may have overshot a little.
      int outside = 0;
      for (size_t i = 0; bounded && frame.type != Type::U8 && i < frame.values(); i++) outside |= (values[i] < -0.5f) | (values[i] > 1.5f);
      if (outside) throw misfit("holds floats far outside 0 to 1, to which a change of colour clips them. Scale it, or keep it as uint8.");
    });
    change(frame);
  });
}

void Picture::require_arithmetic(const char* doing) const {
  if (!as_arithmetic(format().type, [](auto) {})) throw misfit(std::string("can be ") + doing + " only as uint8, float32 or float64.");
}

std::vector<u8> Picture::pixel(const std::vector<double>& values, const char* name) const {
  if (values.size() != 1 && values.size() != channels_) {
    throw misfit("has " + std::to_string(channels_) + " channels, but " + name + " has " + std::to_string(values.size()) + " values.");
  }
  std::vector<u8> bytes(pixel_bytes());
  for (size_t channel = 0; channel < channels_; channel++) {
    double value = values[channel % values.size()];
    if (value == 0 || store_number(format().type, value, &bytes[channel * format().item_bytes])) continue;
    char text[32];
    std::snprintf(text, sizeof text, "%g", value);
    throw misfit(std::string("has a dtype that cannot hold ") + name + ", " + text + ".");
  }
  return bytes;
}

std::vector<u8> Picture::filling(const Fill& fill) const {
  if (!axes_.mask) return pixel(fill.picture, "fill");
  if (!fill.mask) throw misfit("is a mask, and gets empty pixels. Give the step their class as mask_fill, such as the one that the loss ignores.");
  return pixel({*fill.mask}, "mask_fill");
}

}  // namespace plait::augment
