// Decodes one feature's JPEGs on the pool, from where they lie in the records straight into the batch.
#pragma once

#include "formats/plan.h"
#include "kernels/window.h"
#include "runtime/pool.h"
#include "storage/records.h"

namespace plait {

// Decoding a byte of a JPEG takes about as long as copying this many.
constexpr u64 kJpegCost = 64;

// The records, the batch and the keys must outlive the job.
class PictureJob : public Job {
 public:
  struct Batch {
    u8* data;
    size_t height, width, channels;
  };

  // With a `cropper`, each row is the window that it draws from that row's key; without, the whole picture.
  PictureJob(const Records& records, const std::string& feature, Batch batch, u64 most_pixels, std::optional<Cropper> cropper, const u64* keys);

  // Once the job is done: the bytes of each row that was left unwritten, being no JPEG that can be decoded here,
  // or too large, or too small for its window.
  std::vector<std::optional<std::string>> left;

 private:
  void run(size_t task, size_t begin, size_t end) override;
  void render(size_t row, Bytes encoded);

  const Records& records_;
  Plan plan_;
  Batch batch_;
  u64 most_pixels_;
  std::optional<Cropper> cropper_;
  const u64* keys_;
};

}  // namespace plait
