import signal
import struct
import zlib

import av
import numpy as np
import pytest
from media_samples import by_pillow, encode, flipped, gap, noise, photo, png, png_chunk
from PIL import Image

from plait import ParseError
from plait._media import pictures
from plait.image import decode, decode_mask

PHOTO = photo(24, 40)
native = pytest.mark.skipif(not pictures.is_native(), reason="needs the native decoder")


def classes(top):
    values = np.random.default_rng(top).integers(0, top + 1, (6, 32))
    values[0, :2] = 0, top
    return values


def packed(values, bits, order=">"):
    if bits in (16, 32):
        return values.astype(f"{order}u{bits // 8}").tobytes()
    return np.packbits((values[..., None] >> np.arange(bits)[::-1] & 1).astype(np.uint8)).tobytes()


def tiff(planes, bits, order="<", meaning=1, deflate=False, signed=False):
    """One strip for each plane."""
    strips = [(zlib.compress if deflate else bytes)(packed(plane, bits, order)) for plane in planes]
    lengths, (height, width) = [len(strip) for strip in strips], planes[0].shape
    tags = {256: [width], 257: [height], 258: [bits] * len(planes), 259: [8 if deflate else 1], 262: [meaning]}
    tags |= {273: np.cumsum([8, *lengths[:-1]]), 277: [len(planes)], 278: [height], 279: lengths, 284: [2]}
    body, entries = b"".join(strips), b""
    for tag, values in (tags | {339: [1 + signed] * len(planes)}).items():
        stored = np.array(values, f"{order}u2").tobytes()
        field = stored.ljust(4, b"\0") if len(stored) <= 4 else struct.pack(f"{order}I", 8 + len(body))
        body, entries = body + stored, entries + struct.pack(f"{order}HHI", tag, 3, len(values)) + field
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return head + body + struct.pack(f"{order}H", len(entries) // 12) + entries + bytes(4)


def grey(data):
    return decode(data, channels=1)[..., 0]


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize(("bits", "meaning"), [(12, 1), *((bits, way) for bits in (1, 2, 4, 8, 16) for way in (0, 1))])
def test_a_grey_tiff_gives_its_values_as_a_mask_and_its_brightness_as_a_picture(bits, meaning, deflate):
    values = classes(top := 2**bits - 1)
    data = tiff([values], bits, meaning=meaning, deflate=deflate)
    assert np.array_equal(decode_mask(data), values) and decode_mask(data).itemsize == 1 + (bits > 8)
    assert gap(grey(data), (values if meaning else top - values) * 255 / top).max() <= 1


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("order", "<>")
def test_tiffs_of_either_byte_order_signed_or_in_planes(order, deflate):
    for bits in (8, 16, 32):
        assert np.array_equal(decode_mask(tiff([classes(99)], bits, order, 1, deflate, True)), classes(99))
        with pytest.raises(ParseError, match=r"negative|do not fit"):
            decode_mask(tiff([classes(99) - 1], bits, order, 1, deflate, True))
    planes = [classes(65535), classes(65534), classes(65533)]
    assert np.array_equal(decode(tiff(planes, 16, order, 2, deflate)), np.dstack(planes) >> 8)
    with pytest.raises(ParseError, match="several channels of more than 8 bits"):
        decode_mask(tiff([classes(99)] * 3, 16, order, 2, deflate))


@pytest.mark.parametrize("top", [1, 20, 254, 256, 4000, 65535])
def test_a_pgm_is_not_rescaled_as_a_mask(top):
    values, head = classes(top), f"\n# 9 9\n32 6\n{top}\n".encode()
    for data in (b"P5" + head + packed(values, 8 << (top > 255)), b"P2" + head + b" %d" * 192 % (*values.flat,)):
        assert np.array_equal(decode_mask(data), values)
        assert gap(grey(data), values * 255 / top).max() <= 1


def test_pnm_masks_that_are_in_doubt():
    with pytest.raises(ParseError, match="above its stated maximum of 20"):
        decode_mask(b"P5 2 1 20 \x03\xff")
    with pytest.raises(ParseError, match="more than 8 bits"):
        decode_mask(b"P6 1 1 999 " + b"\0\3" * 3)
    with pytest.warns(UserWarning, match="1 - mask"):
        assert decode_mask(b"P1 2 1 1 0").tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("bits", "greys"), [(4, range(16)), (4, [0, 255]), (8, [0, 255]), (8, range(9)), (1, [0, 255])]
)
def test_a_bmp_with_a_palette_of_greys(bits, greys):
    values, palette = classes(len(greys) - 1), b"".join(bytes([level] * 3 + [0]) for level in greys)
    head = struct.pack("<2s8xIIiiHH16xI4x", b"BM", 54 + len(palette), 40, 32, -6, 1, bits, len(greys))
    data = head + palette + packed(values, bits)
    assert np.array_equal(decode_mask(data), values) and np.array_equal(grey(data), np.array(greys)[values])


def jpeg2000(values, layout):
    encoder = av.CodecContext.create("jpeg2000", "w")
    encoder.height, encoder.width, encoder.pix_fmt, encoder.options = 6, 32, layout, {"pred": "dwt53"}
    return bytes(encoder.encode(av.VideoFrame.from_ndarray(values.astype(np.uint16), layout))[0])


def test_deep_jpeg_2000():
    assert np.array_equal(decode_mask(jpeg2000(classes(4095), "gray12le")), classes(4095))
    data = jpeg2000(colours := np.dstack([classes(65535)] * 3), "rgb48le")
    assert gap(decode(data), colours >> 8).max() <= 1
    with pytest.raises(ParseError, match="more than 8 bits"):
        decode_mask(data)


@pytest.mark.parametrize(("bits", "row", "clear"), [(2, b"\x1b", 1), (16, struct.pack(">4H", 0, 300, 301, 9), 300)])
def test_a_transparent_grey_is_matched_as_stored(bits, row, clear):
    data = png(1, 4, bits, 0, [row])
    data = data[:33] + png_chunk(b"tRNS", clear.to_bytes(2)) + data[33:]
    assert decode(data, channels=4)[0, :, 3].tolist() == [255, 0, 255, 255]


def test_an_interlaced_png():
    values = noise(9, 10)
    steps = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = [row.tobytes() for top, left, down, across in steps for row in values[top::down, left::across]]
    assert np.array_equal(decode_mask(png(9, 10, 8, 0, rows, interlaced=True)), values)
    with pytest.raises(ParseError, match="truncated"):
        decode_mask(png(9, 10, 8, 0, rows[:-1], interlaced=True))


def test_no_flipped_bit_changes_a_png_or_a_deflated_tiff_unnoticed():
    values = noise(6, 32)
    rows = [row.tobytes() for row in values]
    for at in range(20, 190, 9):
        spoil = lambda raw: flipped(zlib.compress(raw, 0), at)  # noqa: B023, E731
        after_crc, before_crc = flipped(png(6, 32, 8, 0, rows), 41 + at), png(6, 32, 8, 0, rows, spoil)
        for data in (after_crc, before_crc, flipped(tiff([values], 8, deflate=True), 8 + at)):
            with pytest.raises(ParseError, match="damaged"):
                decode(data)
    palette = encode(Image.fromarray(PHOTO).convert("P"))
    with pytest.raises(ParseError, match="checksum of its PLTE"):
        decode(flipped(palette, palette.index(b"PLTE") + 9))


@pytest.mark.parametrize("name", [b"iCCP", b"zTXt", b"iTXt", b"gAMA", b"pHYs", b"acTL", b"eXIf", b"tRNS"])
def test_a_pngs_metadata_cannot_spoil_it(name):
    data, vast = encode(PHOTO), b"a\0\0" + zlib.compress(bytes(3 << 20))
    for chunk in (png_chunk(name, vast), png_chunk(name, b""), flipped(png_chunk(name, b"a\0\0b"), 9)):
        for at in (33, len(data) - 12):
            assert np.array_equal(decode(data[:at] + chunk + data[at:], upright=True), PHOTO)
    assert np.array_equal(decode(data[:-12]), PHOTO)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_jpegs_metadata_cannot_spoil_it(mode):
    data = encode(Image.fromarray(PHOTO).convert(mode), "JPEG")
    bodies = [(0xE0, b"JFIF\0"), (0xE1, b"Exif\0\0MM\0*\0\0\0\x08\x7f"), (0xE2, b"ICC_PROFILE\0"), (0xE2, b"MPF\0?")]
    segments = [bytes([255, marker, 0, len(body) + 2]) + body for marker, body in bodies]
    for odd in (*segments, b"stray", b"\xff\xff", b"\xff\x01"):
        assert np.array_equal(decode(data[:2] + odd + data[2:], upright=True), by_pillow(data))


@native
@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_needs_its_pixels_but_not_its_end_marker(progressive):
    data = encode(PHOTO, "JPEG", progressive=progressive)
    assert np.array_equal(decode(data[:-2]), by_pillow(data))
    for cut in (data[:-9], data[:-40] + bytes(4000), data[: data.rindex(b"\xff\xda")]):
        with pytest.raises(ParseError):
            decode(cut)


def test_a_signal_handlers_error_is_not_taken_for_damage(monkeypatch):
    def handler(number, frame):
        raise TimeoutError("time is up")

    monkeypatch.setattr(Image, "open", lambda *_, **__: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError):
            decode_mask(b"P5 1 1 255 \0")
    finally:
        signal.signal(signal.SIGUSR1, before)
