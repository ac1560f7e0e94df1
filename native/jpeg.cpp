#include "jpeg.h"

#include <algorithm>
#include <atomic>
#include <csetjmp>
#include <iterator>

#ifndef _WIN32
#include <dlfcn.h>
#endif

namespace plait {
namespace {

// The library's binary interface: only the leading fields of its two public structs, which are the same in versions
// 6.2 and 8 and cannot move without a new soname. `jpeg_CreateDecompress` checks the version and the full size.
struct Decompressor;

struct Errors {
  void (*fail)(Decompressor*);
  void (*report)(Decompressor*, int level);
  void (*print)(Decompressor*);
  void (*format)(Decompressor*, char* text);
  u8 rest[256];
};

struct Decompressor {
  Errors* errors;
  void *memory, *progress, *client;
  int is_decompressor, state;
  void* source;
  unsigned image_width, image_height;
  int components, stored_colours, output_colours;
  unsigned scale_numerator, scale_denominator;
  double gamma;
  int buffered, raw, dct_method, fancy_upsampling, block_smoothing;
  int quantization[7];
  unsigned output_width, output_height;
  int output_colour_components, output_components;
  u8 rest[1024];
};

struct Interface {
  int version;
  size_t size;
};

constexpr Interface kInterfaces[] = {{62, 632}, {80, 656}};
constexpr int kGrey = 1, kRgb = 2, kRgba = 12;
constexpr size_t kMessageSize = 200;

struct Library {
  Interface abi;
  Errors* (*std_error)(Errors*);
  void (*create)(Decompressor*, int version, size_t size);
  void (*destroy)(Decompressor*);
  void (*read_from)(Decompressor*, const u8*, unsigned long size);
  int (*read_header)(Decompressor*, int need_image);
  int (*start)(Decompressor*);
  void (*crop)(Decompressor*, unsigned* left, unsigned* width);
  unsigned (*skip)(Decompressor*, unsigned rows);
  unsigned (*read)(Decompressor*, u8** rows, unsigned count);
};

std::atomic<const Library*> linked{nullptr};

// One use of the library, whose errors return by longjmp.
class Session {
 public:
  explicit Session(const Library& library) : library_(library) {
    state.errors = library.std_error(&errors_);
    state.client = this;
    errors_.fail = fail;
    errors_.report = report;
  }
  ~Session() { library_.destroy(&state); }

  // Whether the calls got through. They must make nothing that has a destructor.
  template <class Calls>
  bool attempt(Calls calls) {
    if (setjmp(escape_)) return false;
    calls();
    return true;
  }

  template <class Calls>
  void run(Calls calls) {
    if (!attempt(calls)) throw DataError(DataError::Parse, "is a damaged JPEG: " + std::string(message_) + ".");
  }

  Decompressor state{};

 private:
  [[noreturn]] static void fail(Decompressor* state) {
    Session& session = *static_cast<Session*>(state->client);
    state->errors->format(state, session.message_);
    std::longjmp(session.escape_, 1);
  }

  // The library only warns when it has to make pixels up. Its codes differ between builds, and its texts do not.
  static void report(Decompressor* state, int level) {
    if (level >= 0) return;
    char text[kMessageSize];
    state->errors->format(state, text);
    for (const char* loss : {"remature end", "bad Huffman code", "instead of RST"}) {
      if (std::strstr(text, loss)) fail(state);
    }
  }

  const Library& library_;
  Errors errors_{};
  std::jmp_buf escape_;
  char message_[kMessageSize] = "";
};

u32 big_endian(const u8* at) { return u32(at[0]) << 8 | at[1]; }

bool has_end_marker(const u8* from, const u8* to) {
  for (; to - from >= 2; to--) {
    if (to[-1] == 0xd9 && to[-2] == 0xff) return true;
  }
  return false;
}

}  // namespace

bool link_jpeg([[maybe_unused]] const std::string& shared_object) {
#ifndef _WIN32
  if (linked) return true;
  void* handle = sizeof(void*) == 8 ? dlopen(shared_object.c_str(), RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (!handle) return false;
  Library found{};
  auto find = [&](auto& function, const char* name) {
    return (function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(handle, name))) != nullptr;
  };
  // Only libjpeg-turbo can crop and skip.
  if (find(found.std_error, "jpeg_std_error") && find(found.create, "jpeg_CreateDecompress") &&
      find(found.destroy, "jpeg_destroy_decompress") && find(found.read_from, "jpeg_mem_src") &&
      find(found.read_header, "jpeg_read_header") && find(found.start, "jpeg_start_decompress") &&
      find(found.crop, "jpeg_crop_scanline") && find(found.skip, "jpeg_skip_scanlines") && find(found.read, "jpeg_read_scanlines")) {
    for (Interface abi : kInterfaces) {
      Session session(found);
      if (!session.attempt([&] { found.create(&session.state, abi.version, abi.size); })) continue;
      static Library library;
      library = found;
      library.abi = abi;
      linked = &library;
      return true;
    }
  }
  dlclose(handle);
#endif
  return false;
}

std::optional<JpegSize> probe_jpeg(Bytes data) {
  if (data.size < 2 || big_endian(data.data) != 0xffd8) return {};
  std::optional<JpegSize> size;
  for (const u8* at = data.data + 2; data.end() - at >= 4 && at[0] == 0xff;) {
    u8 marker = at[1];
    size_t length = big_endian(at + 2);
    if (marker < 0xc0 || marker == 0xff || (marker >= 0xd0 && marker <= 0xd9) || length + 2 > size_t(data.end() - at)) return {};
    // A cropped read may stop before the cut in a file, so the end marker is looked for here.
    if (marker == 0xda) return has_end_marker(at + 2 + length, data.end()) ? size : std::nullopt;
    if (marker <= 0xc2) {
      if (size || length < 8 || at[4] != 8 || (at[9] != 1 && at[9] != 3)) return {};
      size = JpegSize{big_endian(at + 5), big_endian(at + 7)};
      if (!size->height || !size->width) return {};
    }
    at += 2 + length;
  }
  return {};
}

JpegPart::JpegPart(Bytes data, const Window& window, unsigned reduction, size_t channels) {
  if (!linked) throw std::logic_error("libjpeg-turbo is not linked");
  const Library& library = *linked;
  Session session(library);
  Decompressor* state = &session.state;
  session.run([&] {
    library.create(state, library.abi.version, library.abi.size);
    library.read_from(state, data.data, static_cast<unsigned long>(data.size));
    library.read_header(state, true);
    state->output_colours = channels == 1 ? kGrey : channels == 3 ? kRgb : kRgba;
    state->scale_numerator = 1;
    state->scale_denominator = reduction;
    library.start(state);
  });
  if (window.top + window.height > state->output_height || window.left + window.width > state->output_width ||
      size_t(state->output_components) != channels) {
    throw std::invalid_argument("the window or the channels do not fit the JPEG");
  }
  // Colour is interpolated from its neighbours, so the columns at the edges of a crop are not those of the whole.
  constexpr i64 kMargin = 8;
  unsigned left = unsigned(std::max<i64>(window.left - kMargin, 0));
  unsigned width = unsigned(std::min<i64>(window.left + window.width + kMargin, state->output_width)) - left;
  session.run([&] {
    if (width < state->output_width) library.crop(state, &left, &width);
    if (window.top) library.skip(state, unsigned(window.top));
  });
  // The library's vector code stores to aligned rows past the cache, which is the last thing that the resize wants.
  constexpr size_t kAskew = 8;
  stride_ = (width * channels + 63) / 64 * 64;
  pixels_ = Buffer(stride_ * size_t(window.height) + kAskew);
  u8* pixels = pixels_.data() + kAskew;
  corner_ = pixels + size_t(window.left - left) * channels;
  size_t done = 0, height = size_t(window.height);
  session.run([&] {
    u8* rows[16];
    for (size_t count = 1; count && done < height; done += count) {
      count = std::min(std::size(rows), height - done);
      for (size_t i = 0; i < count; i++) rows[i] = pixels + (done + i) * stride_;
      count = library.read(state, rows, unsigned(count));
    }
  });
  if (done < height) throw DataError(DataError::Parse, "is a JPEG that is cut short.");
}

}  // namespace plait
