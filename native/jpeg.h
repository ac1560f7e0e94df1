// Decoding JPEGs with a libjpeg-turbo that is found at run time, so that the build needs none.
#pragma once

#include <optional>

#include "buffer.h"
#include "resize.h"
#include "window.h"

namespace plait {

// Looks for libjpeg-turbo in a shared object that the process has loaded, and in those that it links to. Returns
// whether there is one whose binary interface is known. The first success holds for good.
bool link_jpeg(const std::string& shared_object);

struct JpegSize {
  u32 height, width;
};

// The size of a JPEG that `JpegPart` can take: grey or three-colour, 8-bit, Huffman-coded, and with its end marker.
std::optional<JpegSize> probe_jpeg(Bytes data);

// The pixels of a window of a JPEG, exactly as decoding all of it gives them. Rows below the window are not read, and
// the rest of what lies outside it goes only through the entropy decoder.
class JpegPart {
 public:
  // `reduction` is 1, 2, 4 or 8, and the window is of the picture at that scale. Throws DataError.
  JpegPart(Bytes data, const Window& window, unsigned reduction, size_t channels);

  const u8* data() const { return corner_; }
  size_t stride() const { return stride_; }

 private:
  Buffer pixels_;
  const u8* corner_ = nullptr;
  size_t stride_ = 0;
};

}  // namespace plait
