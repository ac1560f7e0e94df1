#include "formats/picture_job.h"

#include "formats/jpeg.h"
#include "formats/parser.h"

namespace plait {
namespace {

Plan one_string(const std::string& key) {
  Column column;
  column.key = key;
  column.kind = Kind::Bytes;
  column.shape = "()";
  return Plan({column}, false);
}

}  // namespace

PictureJob::PictureJob(const Records& records, const std::string& feature, Batch batch, u64 most_pixels, std::optional<Cropper> cropper, const u64* keys)
    : Job(records.size(), records.bytes() * kJpegCost + records.size() * batch.height * batch.width * batch.channels),
      left(records.size()),
      records_(records),
      plan_(one_string(feature)),
      batch_(batch),
      most_pixels_(most_pixels),
      cropper_(cropper),
      keys_(keys) {}

void PictureJob::run(size_t, size_t begin, size_t end) {
  PayloadReader reader(records_, begin, end);
  RecordParser parser(plan_);
  Collected found;
  for (size_t row = begin; row < end; row++) {
    Bytes record = reader.next();
    try {
      parser.open(record);
      parser.collect(0, found);
      render(row, found.strings.data()[row - begin]);
    } catch (DataError& error) {
      reader.fail(std::move(error));
    }
    reader.check_intact();
  }
}

void PictureJob::render(size_t row, Bytes encoded) {
  std::optional<JpegHeader> header = probe_jpeg(encoded);
  if (!header || u64(header->height) * header->width > most_pixels_ || (cropper_ && !cropper_->fits(header->height, header->width))) {
    left[row] = encoded.text();
    return;
  }
  Canvas canvas{batch_.data + row * batch_.height * batch_.width * batch_.channels, batch_.height, batch_.width, false};
  try {
    if (!cropper_) return render_jpeg(encoded, *header, canvas, batch_.channels);
    Window window = cropper_->draw(keys_[row], header->height, header->width);
    canvas.mirrored = window.mirrored;
    render_jpeg_window(encoded, window, canvas, batch_.channels, false);
  } catch (DataError& error) {
    error.feature = plan_.columns[0].key;
    throw;
  }
}

}  // namespace plait
