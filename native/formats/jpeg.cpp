#include "formats/jpeg.h"

#include <algorithm>
#include <atomic>
#include <csetjmp>
#include <cstring>
#include <iterator>
#include <memory>

#include "formats/exif.h"
#include "formats/libjpeg.h"

#ifndef _WIN32
#include <dlfcn.h>
#endif

namespace plait {
namespace {

using namespace libjpeg;

struct Library {
  Interface abi;
  Errors* (*std_error)(Errors*);
  void (*create)(Decompressor*, int version, size_t size);
  void (*destroy)(Decompressor*);
  void (*reset)(Decompressor*);
  void (*read_from)(Decompressor*, const u8*, unsigned long size);
  int (*read_header)(Decompressor*, int need_image);
  int (*has_several_scans)(Decompressor*);
  int (*start)(Decompressor*);
  void (*crop)(Decompressor*, unsigned* left, unsigned* width);
  unsigned (*skip)(Decompressor*, unsigned rows);
  unsigned (*read)(Decompressor*, u8** rows, unsigned count);
  unsigned (*read_planes)(Decompressor*, u8*** planes, unsigned count);
  bool lends_scans;  // whether a `ScanDecoder` can take the place of its own
};

std::atomic<const Library*> linked{nullptr};

// A `ScanDecoder` has given up.
struct Flawed {};

// The library's memory, which a thread uses for several pictures: to make it anew asks the processor what it can do,
// and in a virtual machine that takes as long as decoding a small picture.
struct Workspace {
  explicit Workspace(const Library& library) : destroy(library.destroy) { state.errors = library.std_error(&errors); }
  ~Workspace() { destroy(&state); }

  void (*destroy)(Decompressor*);
  Decompressor state{};
  Errors errors{};
  int uses = 0;
};

// One use of the library, whose errors return by longjmp.
class Session {
 public:
  explicit Session(const Library& library, bool own_scan = false, std::unique_ptr<Workspace> used = nullptr)
      : library(library), space(used ? std::move(used) : std::make_unique<Workspace>(library)), state(space->state), own_scan_(own_scan) {
    state.client = this;
    state.errors->fail = fail;
    state.errors->report = report;
  }

  // Its workspace, unless that is worn out. The library would keep the tables for a picture that lacks its own. They
  // are forgotten here, and their memory comes back only with the workspace's.
  std::unique_ptr<Workspace> finish() {
    library.reset(&state);
    for (size_t table = 0; table < 4; table++) state.quantisers[table] = nullptr, state.dc_tables[table] = state.ac_tables[table] = nullptr;
    return ++space->uses < 16 ? std::move(space) : nullptr;
  }

  // Whether the calls got through. They must make nothing that has a destructor.
  template <class Calls>
  bool attempt(Calls calls) {
    if (setjmp(escape_)) return false;
    calls();
    return true;
  }

  template <class Calls>
  void run(Calls calls) {
    if (attempt(calls)) return;
    if (scan_) throw Flawed();
    throw DataError(DataError::Parse, "is a damaged JPEG: " + std::string(message_) + ".");
  }

  void read_header(Bytes data) {
    run([&] {
      if (!space->uses) library.create(&state, library.abi.version, library.abi.size);
      library.read_from(&state, data.data, static_cast<unsigned long>(data.size));
      library.read_header(&state, true);
    });
  }

  void start() {
    run([&] { own_scan_ = own_scan_ && !library.has_several_scans(&state), library.start(&state); });
    if (!own_scan_) return;
    const Scan& scan = state.at<Scan>(library.abi.scan);
    scan_.emplace(Bytes{state.source->next, state.source->left}, state.at<unsigned>(library.abi.restart_interval));
    for (int block = 0; block < scan.blocks; block++) {
      const Component& component = *scan.component[scan.component_of[block]];
      if (!scan_->add_block(size_t(scan.component_of[block]), *state.dc_tables[component.dc_table], *state.ac_tables[component.ac_table])) throw Flawed();
    }
    entropy_decoder().decode_unit = decode_unit;
  }

  EntropyDecoder& entropy_decoder() { return *state.at<EntropyDecoder*>(library.abi.entropy_decoder); }

  const Library& library;
  std::unique_ptr<Workspace> space;
  Decompressor& state;

 private:
  static int decode_unit(Decompressor* state, std::int16_t* const* blocks) {
    Session& session = *static_cast<Session*>(state->client);
    if (!session.scan_->decode(blocks)) std::longjmp(session.escape_, 1);
    return true;
  }

  [[noreturn]] static void fail(Decompressor* state) {
    Session& session = *static_cast<Session*>(state->client);
    state->errors->format(state, session.message_);
    std::longjmp(session.escape_, 1);
  }

  // The library only warns when it has to make pixels up.
  static void report(Decompressor* state, int level) {
    for (int loss : static_cast<Session*>(state->client)->library.abi.losses) {
      if (level < 0 && state->errors->code == loss) fail(state);
    }
  }

  bool own_scan_;
  std::optional<ScanDecoder> scan_;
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

const Library& library() {
  if (!linked) throw std::logic_error("libjpeg-turbo is not linked");
  return *linked;
}

// Calls `work` with a session that has read the header. What to make of a flaw is for the library alone to say.
template <class Work>
void with_session(Bytes data, Work work) {
  thread_local std::unique_ptr<Workspace> idle;
  auto attempt = [&](bool own_scan) {
    Session session(library(), own_scan, std::move(idle));
    session.read_header(data);
    work(session);
    idle = session.finish();
  };
  try {
    attempt(library().lends_scans && accelerated());
  } catch (const Flawed&) {
    attempt(false);
  }
}

// Whether the library calls `EntropyDecoder::decode_unit` once for each of the three blocks of a blank picture.
bool lends_scans(const Library& library) {
  using namespace std::string_literals;
  std::string blank = "\xff\xd8\xff\xdb\0\x43\0"s + std::string(64, 1) + "\xff\xc0\0\x0b\x08\0\x01\0\x18\x01\x01\x11\0"s +
                      "\xff\xda\0\x08\x01\x01\0\0\x3f\0\x28\xa2\xbf\xff\xd9"s;
  static int calls;
  Session session(library);
  try {
    session.read_header(bytes_of(blank));
    session.start();
    session.entropy_decoder().decode_unit = [](Decompressor*, std::int16_t* const*) { return ++calls; };
    u8 pixels[64], *row = pixels;
    session.run([&] { calls = 0, library.read(&session.state, &row, 1); });
  } catch (const DataError&) {
    return false;
  }
  return calls == 3;
}

DataError cut_short() { return DataError(DataError::Parse, "is a JPEG that is cut short."); }

// Decodes a window of the picture at 1 / `reduction` of its size into `pixels`.
Region decode_window(Session& session, const Window& window, unsigned reduction, size_t channels, Buffer& pixels) {
  const Library& library = session.library;
  Decompressor* state = &session.state;
  state->output_colours = channels == 1 ? kGrey : channels == 3 ? kRgb : kRgba;
  state->scale_numerator = 1;
  state->scale_denominator = reduction;
  session.start();
  if (window.top + window.height > state->output_height || window.left + window.width > state->output_width ||
      size_t(state->output_components) != channels) {
    throw std::invalid_argument("the window or the channels do not fit the JPEG");
  }
  // Colour is interpolated from its neighbours, so the columns at the edges of a crop are not those of the whole.
  constexpr i64 kMargin = 4;
  unsigned left = unsigned(std::max<i64>(window.left - kMargin, 0));
  unsigned width = unsigned(std::min<i64>(window.left + window.width + kMargin, state->output_width)) - left;
  session.run([&] {
    if (width < state->output_width) library.crop(state, &left, &width);
    if (window.top) library.skip(state, unsigned(window.top));
  });
  // The library's vector code stores to aligned rows past the cache, which is the last thing that the resize wants.
  constexpr size_t kAskew = 8;
  size_t stride = (width * channels + 63) / 64 * 64, height = size_t(window.height), done = 0;
  pixels = Buffer(stride * height + kAskew);
  u8* first = pixels.data() + kAskew;
  session.run([&] {
    u8* rows[16];
    for (size_t count = 1; count && done < height; done += count) {
      count = std::min(std::size(rows), height - done);
      for (size_t i = 0; i < count; i++) rows[i] = first + (done + i) * stride;
      count = library.read(state, rows, unsigned(count));
    }
  });
  if (done < height) throw cut_short();
  return {first + size_t(window.left - left) * channels, stride, double(window.height), double(window.width)};
}

constexpr size_t kBlock = 8, kMostShared = 4;

// Decodes the picture into `pixels` as it is stored, one row of blocks of colour at a time.
Planes decode_planes(Session& session, const JpegHeader& header, Buffer& pixels) {
  const Library& library = session.library;
  Decompressor* state = &session.state;
  state->raw = true;
  // The fast transform rounds coarsely, which shows only beside very fine quantisers.
  if (header.step >= 3) state->dct_method = kFastTransform;
  session.start();
  size_t tall = kBlock * header.shared_down, wide = kBlock * header.shared_across;
  if (state->output_height != header.height || state->output_width != header.width || tall > kBlock * kMostShared) {
    throw std::invalid_argument("the header is not the JPEG's");
  }
  size_t steps = (header.height + tall - 1) / tall, blocks = (header.width + wide - 1) / wide;
  size_t luma_stride = ((blocks * wide + 63) / 64 | 1) * 64, chroma_stride = ((blocks * kBlock + 63) / 64 | 1) * 64;
  pixels = Buffer(steps * (tall * luma_stride + 2 * kBlock * chroma_stride));
  u8 *luma = pixels.data(), *blue = luma + steps * tall * luma_stride, *red = blue + steps * kBlock * chroma_stride;
  size_t step = 0;
  session.run([&] {
    u8 *luma_rows[kBlock * kMostShared], *blue_rows[kBlock], *red_rows[kBlock], **planes[] = {luma_rows, blue_rows, red_rows};
    for (; step < steps; step++) {
      for (size_t i = 0; i < tall; i++) luma_rows[i] = luma + (step * tall + i) * luma_stride;
      for (size_t i = 0; i < kBlock; i++) blue_rows[i] = blue + (step * kBlock + i) * chroma_stride;
      for (size_t i = 0; i < kBlock; i++) red_rows[i] = red + (step * kBlock + i) * chroma_stride;
      if (!library.read_planes(state, planes, unsigned(tall))) break;
    }
  });
  if (step < steps) throw cut_short();
  double height = header.height, width = header.width, short_height = height / header.shared_down, short_width = width / header.shared_across;
  return {{luma, luma_stride, height, width}, {blue, chroma_stride, short_height, short_width}, {red, chroma_stride, short_height, short_width}};
}

void decode_resized(Session& session, const JpegHeader& header, const Canvas& to, size_t channels) {
  Buffer pixels;
  double down = header.height / double(to.height), across = header.width / double(to.width);
  // The library has other scales than these powers of two, but no vector code for them.
  unsigned reduction = 1;
  while (reduction < 8 && 2 * reduction <= std::min(down, across)) reduction *= 2;
  // At a reduced scale the library decodes colour at full resolution, and there is little to save.
  bool shrinks_a_little = reduction == 1 && std::min(down, across) > 1 && std::max(down, across) <= kMostPlanarShrink;
  if (shrinks_a_little && channels == 3 && header.shared_down && session.state.stored_colours == kYCbCr) {
    return resize_to_rgb(decode_planes(session, header, pixels), to);
  }
  double height = header.height / double(reduction), width = header.width / double(reduction);
  Region from = decode_window(session, {0, 0, i64(std::ceil(height)), i64(std::ceil(width))}, reduction, channels, pixels);
  resize_bilinear<u8>({from.data, from.stride, height, width}, to, channels);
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
      find(found.destroy, "jpeg_destroy_decompress") && find(found.reset, "jpeg_abort_decompress") &&
      find(found.read_from, "jpeg_mem_src") &&
      find(found.read_header, "jpeg_read_header") && find(found.start, "jpeg_start_decompress") &&
      find(found.crop, "jpeg_crop_scanline") && find(found.skip, "jpeg_skip_scanlines") && find(found.read, "jpeg_read_scanlines") &&
      find(found.read_planes, "jpeg_read_raw_data") && find(found.has_several_scans, "jpeg_has_multiple_scans")) {
    for (Interface abi : kInterfaces) {
      Session session(found);
      if (!session.attempt([&] { found.create(&session.state, abi.version, abi.size); })) continue;
      static Library library;
      library = found;
      library.abi = abi;
      library.lends_scans = lends_scans(library);
      linked = &library;
      return true;
    }
  }
  dlclose(handle);
#endif
  return false;
}

bool decodes_scans_itself() { return linked && library().lends_scans; }

std::optional<JpegHeader> probe_jpeg(Bytes data) {
  if (data.size < 2 || big_endian(data.data) != 0xffd8) return {};
  std::optional<JpegHeader> header;
  u32 step = 0, orientation = 0;
  for (const u8* at = data.data + 2; data.end() - at >= 4;) {
    u8 marker = at[1];
    // As the library does, this passes over stray bytes, padding, and markers that have no length.
    if (at[0] != 0xff || marker <= 1 || marker == 0xff || (marker >= 0xd0 && marker <= 0xd7)) {
      at++;
      continue;
    }
    size_t length = big_endian(at + 2);
    if (marker < 0xc0 || marker == 0xd8 || marker == 0xd9 || length + 2 > size_t(data.end() - at)) return {};
    // A cropped read may stop before the cut in a file, so the end marker is looked for here.
    if (marker == 0xda) {
      if (!header || !has_end_marker(at + 2 + length, data.end())) return {};
      header->step = step;
      if (orientation) header->orientation = orientation;
      return header;
    }
    if (marker == 0xdb && length > 3 && at[4] == 0) step = at[5];
    if (marker == 0xe1 && !orientation && length > 8 && !std::memcmp(at + 4, "Exif", 5)) orientation = exif_orientation({at + 10, length - 8});
    if (marker <= 0xc2) {
      if (header || length < 8 || at[4] != 8 || (at[9] != 1 && at[9] != 3) || length != 8u + 3 * at[9]) return {};
      header = JpegHeader{big_endian(at + 5), big_endian(at + 7)};
      if (!header->height || !header->width) return {};
      if (at[9] == 3 && at[14] == 0x11 && at[17] == 0x11) header->shared_down = at[11] & 15, header->shared_across = at[11] >> 4;
    }
    at += 2 + length;
  }
  return {};
}

Region decode_jpeg_window(Bytes data, const Window& window, size_t channels, Buffer& pixels) {
  Region found;
  with_session(data, [&](Session& session) { found = decode_window(session, window, 1, channels, pixels); });
  return found;
}

void decode_jpeg(Bytes data, const JpegHeader& header, const Canvas& to, size_t channels) {
  with_session(data, [&](Session& session) { decode_resized(session, header, to, channels); });
}

}  // namespace plait
