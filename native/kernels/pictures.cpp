#include "kernels/pictures.h"

#include "formats/jpeg.h"

namespace plait {

// Decoding a byte of a JPEG takes about as long as copying this many.
constexpr u64 kJpegCost = 64;

namespace {

// An orientation, as what makes the stored picture upright: swapping its axes, and then reversing either.
struct Turn {
  explicit Turn(u32 orientation)
      : swaps(orientation >= 5),
        down(orientation == 3 || orientation == 4 || orientation >= 7),
        across(orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7) {}

  // Where a window of an upright picture of this height and width is stored.
  Window stored(Window window, i64 height, i64 width) const {
    if (down) window.top = height - window.top - window.height;
    if (across) window.left = width - window.left - window.width;
    return swaps ? Window{window.left, window.top, window.width, window.height} : window;
  }

  void copy(const Region& from, const Canvas& to, size_t channels) const {
    size_t row_step = swaps ? channels : from.stride, column_step = swaps ? from.stride : channels;
    u8* out = to.data;
    for (size_t y = 0; y < to.height; y++) {
      const u8* row = from.data + (down ? to.height - 1 - y : y) * row_step;
      for (size_t x = 0; x < to.width; x++) {
        const u8* pixel = row + (across ? to.width - 1 - x : x) * column_step;
        for (size_t channel = 0; channel < channels; channel++) *out++ = pixel[channel];
      }
    }
  }

  bool swaps, down, across;
};

Region stored_part(const View& jpeg, const Window& window, Buffer& pixels) {
  return decode_jpeg_window(jpeg.bytes, window, size_t(jpeg.format.shape[2]), pixels);
}

Region upright_part(const View& jpeg, const Window& window, Buffer& pixels) {
  Turn turn(probe_jpeg(jpeg.bytes).value_or(JpegHeader{0, 0}).orientation);
  size_t height = size_t(window.height), width = size_t(window.width), channels = size_t(jpeg.format.shape[2]);
  Buffer stored;
  Region from = stored_part(jpeg, turn.stored(window, jpeg.format.shape[0], jpeg.format.shape[1]), stored);
  turn.copy(from, {pixels.reserve(height * width * channels), height, width, false}, channels);
  return {pixels.data(), width * channels, double(height), double(width)};
}

void decode_upright(Bytes data, const JpegHeader& header, const Canvas& to, size_t channels) {
  Turn turn(header.orientation);
  size_t height = turn.swaps ? to.width : to.height, width = turn.swaps ? to.height : to.width;
  Buffer stored(height * width * channels);
  decode_jpeg(data, header, {stored.data(), height, width, false}, channels);
  turn.copy({stored.data(), width * channels, double(height), double(width)}, to, channels);
}

}  // namespace

u64 DecodeJpeg::cost(size_t rows, u64& read) const { return read * kJpegCost + rows * u64(height * width * channels); }

void DecodeJpeg::run(Row& row) {
  const Value& encoded = row.in(0);
  std::optional<JpegHeader> header = probe_jpeg(encoded.bytes);
  if (!header || u64(header->height) * header->width > most_pixels) return row.decline();
  Format format{Type::U8, 1, 3, {height ? height : header->height, height ? width : header->width, channels, 1}};
  bool turned = upright && header->orientation != 1;
  if (turned && !height && Turn(header->orientation).swaps) std::swap(format.shape[0], format.shape[1]);
  if (!height && row.step.demand < kWhole) return row.give({encoded.bytes, format, encoded.lasting, 0, turned ? upright_part : stored_part});
  Canvas to{row.make(format), size_t(format.shape[0]), size_t(format.shape[1]), false};
  (turned ? decode_upright : decode_jpeg)(encoded.bytes, *header, to, size_t(channels));
}

void DrawWindow::run(Row& row) {
  auto side = [&](size_t input, size_t axis) {
    const Format& format = row.in(input).format;
    return format.rank == 2 || format.rank == 3 ? format.shape[axis] : -1;
  };
  size_t count = row.step.inputs.size();
  bool sound = cropper.fits(side(0, 0), side(0, 1));
  for (size_t i = 1; i < count; i++) sound &= side(i, 0) == side(0, 0) && side(i, 1) == side(0, 1);
  if (!sound) {
    std::string sides;
    for (size_t i = 0; i < 2 * count; i++) sides += std::to_string(side(i / 2, i % 2)) + " ";
    throw DataError(DataError::Parse, sides);
  }
  store(row.make({Type::I64, 8, 1, {5, 1, 1, 1}}), cropper.draw(keys[row.number], side(0, 0), side(0, 1)));
}

void Cut::run(Row& row) {
  Value& picture = row.in(0);
  Window window = load<Window>(row.in(1).bytes.data);
  Format format = picture.format;
  Buffer pixels;
  Region from;
  if (picture.decode_part) {
    from = picture.decode_part(picture, window, pixels);
  } else {
    const u8* first = picture.bytes.data;
    // An array inside a record may start at any address.
    if (uintptr_t(first) % format.item_bytes) first = static_cast<u8*>(std::memcpy(pixels.reserve(picture.bytes.size), first, picture.bytes.size));
    size_t pixel = size_t(format.shape[2]) * format.item_bytes, stride = size_t(format.shape[1]) * pixel;
    from = {first + size_t(window.top) * stride + size_t(window.left) * pixel, stride, double(window.height), double(window.width)};
  }
  format.shape[0] = height, format.shape[1] = width;
  if (!resize(from, format, {row.make(format), size_t(height), size_t(width), window.mirrored != 0}, nearest)) row.decline();
}

bool resize(const Region& from, const Format& format, const Canvas& to, bool nearest) {
  size_t channels = size_t(format.shape[2]);
  if (nearest) return resize_nearest(from, to, channels * format.item_bytes), true;
  return as_arithmetic(format.type, [&](auto zero) { resize_bilinear<decltype(zero)>(from, to, channels); });
}

}  // namespace plait
