"""TFRecord framing written from the format's description, as an oracle that shares no code with plait."""

import struct

from plait import DataLossError


def _table_entry(value):
    for _ in range(8):
        value = value >> 1 ^ 0x82F63B78 * (value & 1)
    return value


_TABLE = [_table_entry(value) for value in range(256)]


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _TABLE[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    return struct.pack("<Q", length) + masked_crc(struct.pack("<Q", length))


def framed(records):
    return b"".join(header(len(record)) + record + masked_crc(record) for record in records)


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 0x55]) + data[place + 1 :]


def until_loss(dataset):
    """The elements before the first `DataLossError`, and that error or None."""
    elements = []
    try:
        for element in dataset:
            elements.append(element)
    except DataLossError as error:
        return elements, error
    return elements, None
