// What plait knows of libjpeg-turbo, so that it builds without it. Where its headers are present, they check this.
#pragma once

#include "formats/huffman.h"

#if __has_include(<jpeglib.h>) && __has_include(<jerror.h>)
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
#endif

namespace plait::libjpeg {

// The library's binary interface: only some fields of its public structs, which cannot move without a new soname.
// They are the same in versions 6.2 and 8, but for where `Interface` places them. `jpeg_CreateDecompress` checks the version
// and the full size.
struct Decompressor;

struct Errors {
  void (*fail)(Decompressor*);
  void (*report)(Decompressor*, int level);
  void (*print)(Decompressor*);
  void (*format)(Decompressor*, char* text);
  void (*reset)(Decompressor*);
  int code;
  u8 rest[256];
};

struct Source {
  const u8* next;
  size_t left;
};

struct Component {
  int id, index, across, down, quantiser, dc_table, ac_table;
};

// What the present scan holds.
struct Scan {
  int components;
  const Component* component[4];
  unsigned units_across, units_down;
  int blocks, component_of[10];
};

// This one is private, but has begun so since 1994. `link_jpeg` tests that it still does.
struct EntropyDecoder {
  void (*begin)(Decompressor*);
  int (*decode_unit)(Decompressor*, std::int16_t* const* blocks);
};

struct Decompressor {
  Errors* errors;
  void *memory, *progress, *client;
  int is_decompressor, state;
  Source* source;
  unsigned image_width, image_height;
  int components, stored_colours, output_colours;
  unsigned scale_numerator, scale_denominator;
  double gamma;
  int buffered, raw, dct_method, fancy_upsampling, block_smoothing;
  int quantization[7];
  unsigned output_width, output_height;
  int output_colour_components, output_components;
  void *progress_of_output[6], *quantisers[4];
  const HuffmanTable *dc_tables[4], *ac_tables[4];
  u8 rest[1024];

  template <class T>
  T& at(size_t offset) { return *reinterpret_cast<T*>(reinterpret_cast<u8*>(this) + offset); }
};

struct Interface {
  int version;
  size_t size;
  // The warnings that it has made pixels up: at an early marker, a bad Huffman code, the end, and a wrong restart.
  int losses[4];
  // The offsets of the restart interval, the `Scan`, and the pointer to the `EntropyDecoder`.
  size_t restart_interval, scan, entropy_decoder;
};

constexpr Interface kInterfaces[] = {{62, 632, {117, 118, 120, 121}, 368, 432, 592}, {80, 656, {120, 121, 123, 124}, 372, 440, 616}};
constexpr int kGrey = 1, kRgb = 2, kYCbCr = 3, kRgba = 12;
constexpr int kFastTransform = 1;
constexpr size_t kMessageSize = 200;

#if defined(LIBJPEG_TURBO_VERSION) && (JPEG_LIB_VERSION == 62 || JPEG_LIB_VERSION == 80) && UINTPTR_MAX > UINT32_MAX && !defined(_WIN32)
#define PLAIT_SAME(Ours, ours, Theirs, theirs) static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && sizeof(Ours::ours) == sizeof(Theirs::theirs))
#define PLAIT_ERRORS(ours, theirs) PLAIT_SAME(Errors, ours, jpeg_error_mgr, theirs)
#define PLAIT_STATE(ours, theirs) PLAIT_SAME(Decompressor, ours, jpeg_decompress_struct, theirs)
PLAIT_ERRORS(fail, error_exit); PLAIT_ERRORS(report, emit_message); PLAIT_ERRORS(format, format_message); PLAIT_ERRORS(code, msg_code);
PLAIT_STATE(errors, err); PLAIT_STATE(client, client_data); PLAIT_STATE(raw, raw_data_out); PLAIT_STATE(dct_method, dct_method);
PLAIT_STATE(stored_colours, jpeg_color_space); PLAIT_STATE(output_colours, out_color_space);
PLAIT_STATE(scale_numerator, scale_num); PLAIT_STATE(scale_denominator, scale_denom);
PLAIT_STATE(output_width, output_width); PLAIT_STATE(output_height, output_height); PLAIT_STATE(output_components, output_components);
constexpr Interface kInstalled = kInterfaces[JPEG_LIB_VERSION == 80];
static_assert(kInstalled.size == sizeof(jpeg_decompress_struct) && kInstalled.size <= sizeof(Decompressor) && sizeof(jpeg_error_mgr) <= sizeof(Errors));
static_assert(kInstalled.losses[0] == JWRN_HIT_MARKER && kInstalled.losses[1] == JWRN_HUFF_BAD_CODE);
static_assert(kInstalled.losses[2] == JWRN_JPEG_EOF && kInstalled.losses[3] == JWRN_MUST_RESYNC);
PLAIT_STATE(source, src); PLAIT_STATE(quantisers, quant_tbl_ptrs); PLAIT_STATE(dc_tables, dc_huff_tbl_ptrs); PLAIT_STATE(ac_tables, ac_huff_tbl_ptrs);
PLAIT_SAME(Source, next, jpeg_source_mgr, next_input_byte); PLAIT_SAME(Source, left, jpeg_source_mgr, bytes_in_buffer);
PLAIT_SAME(Component, dc_table, jpeg_component_info, dc_tbl_no); PLAIT_SAME(Component, ac_table, jpeg_component_info, ac_tbl_no);
PLAIT_SAME(HuffmanTable, counts, JHUFF_TBL, bits); PLAIT_SAME(HuffmanTable, symbols, JHUFF_TBL, huffval);
#define PLAIT_AT(offset, theirs) static_assert(kInstalled.offset == offsetof(jpeg_decompress_struct, theirs))
PLAIT_AT(restart_interval, restart_interval); PLAIT_AT(entropy_decoder, entropy); PLAIT_AT(scan + offsetof(Scan, component), cur_comp_info);
PLAIT_AT(scan + offsetof(Scan, blocks), blocks_in_MCU); PLAIT_AT(scan + offsetof(Scan, component_of), MCU_membership);
static_assert(kGrey == JCS_GRAYSCALE && kRgb == JCS_RGB && kYCbCr == JCS_YCbCr && kRgba == JCS_EXT_RGBA);
static_assert(kFastTransform == JDCT_IFAST && kMessageSize == JMSG_LENGTH_MAX);
#elif defined(PLAIT_REQUIRE_JPEGLIB)
#error "libjpeg-turbo's headers are missing, so the declarations above cannot be checked"
#endif

}  // namespace plait::libjpeg
