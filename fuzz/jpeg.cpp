// Any bytes as a JPEG: plait's own entropy decoder must give the pixels, or the error, that the library's gives.
#include "formats/jpeg.h"

#include <dlfcn.h>

#include "formats/libjpeg.h"
#include "harness.h"

using namespace plait;

static std::string decoded(Bytes file, const Window& window, bool own) {
  set_accelerated(own);
  try {
    Buffer pixels;
    Region found = decode_jpeg_window(file, window, 3, pixels);
    std::string rows;
    for (i64 row = 0; row < window.height; row++) rows += Bytes{found.data + size_t(row) * found.stride, size_t(3 * window.width)}.text();
    return rows;
  } catch (const DataError& error) {
    return error.what();
  }
}

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  static const std::string name = JPEG_LIB_VERSION == 80 ? "libjpeg.so.8" : "libjpeg.so.62";
  static const bool linked = dlopen(name.c_str(), RTLD_LAZY) && link_jpeg(name);
  REQUIRE(linked && decodes_scans_itself());
  std::optional<JpegHeader> header = probe_jpeg({data, size});
  if (!header || header->height > 200 || header->width > 200) return 0;
  i64 height = header->height, width = header->width;
  for (Window window : {Window{0, 0, height, width}, Window{height / 2, width / 2, (height + 1) / 2, (width + 1) / 2}}) {
    REQUIRE(decoded({data, size}, window, true) == decoded({data, size}, window, false));
  }
  return 0;
}
