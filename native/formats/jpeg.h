// Decoding JPEGs with a libjpeg-turbo that is found at run time, so that the build needs none.
#pragma once

#include <optional>

#include "kernels/window.h"
#include "pixels/resize.h"
#include "runtime/buffer.h"

namespace plait {

// Looks for libjpeg-turbo in a shared object that the process has loaded, and in those that it links to. Returns
// whether there is one whose binary interface is known. The first success holds for good.
bool link_jpeg(const std::string& shared_object);

// Whether that library lets a `ScanDecoder` take the place of its own.
bool decodes_scans_itself();

struct JpegHeader {
  u32 height, width;
  // How many pixels down and across share a sample of colour; zero unless there is one answer for two channels.
  u32 shared_down = 0, shared_across = 0;
  // The quantiser of brightness in a block as a whole: 3 at quality 90, and 1 from 96 up.
  u32 step = 0;
  // As in EXIF. It is not applied here.
  u32 orientation = 1;
};

// The header of a JPEG that can be decoded here: grey or three-colour, 8-bit, Huffman-coded, and with its end marker.
std::optional<JpegHeader> probe_jpeg(Bytes data);

// These write `channels` bytes a pixel (grey, RGB or RGBA), and throw DataError.

// A window, in `pixels`. Its pixels are exactly those that decoding everything gives, but rows below it are not read,
// and the rest of what lies outside it goes only through the entropy decoder.
Region decode_jpeg_window(Bytes data, const Window& window, size_t channels, Buffer& pixels);

// The whole picture, resized. If it shrinks, as little is decoded as leaves a pixel for each of the canvas's.
void decode_jpeg(Bytes data, const JpegHeader& header, const Canvas& to, size_t channels);

}  // namespace plait
