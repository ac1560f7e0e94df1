"""Input past a limit is refused clearly, in a process with little memory and time to spare."""

import os
import re
import struct
import subprocess
import sys
import zlib

import pytest
from support import write_records

from plait import _native
from plait.io import serialize_example

CAPPED = """
import resource, sys, numpy as np
from plait import TFRecordDataset
from plait.io import *
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (600 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
records = TFRecordDataset(sys.argv[1])
try:
    for _ in eval(sys.argv[2]):
        pass
except Exception as error:
    print(type(error).__name__, error)
"""


def header(length):
    packed = struct.pack("<Q", length)
    return packed + _native.frame(packed)[-4:]


def bomb():
    deflate, record = zlib.compressobj(1, wbits=31), _native.frame(bytes(1 << 20))
    return (deflate.compress(record) + deflate.flush()) * 2000


def huge_picture():
    chunk = b"IHDR" + struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + chunk + struct.pack(">I", zlib.crc32(chunk)) + b"\0\0\0\0IDAT"


# A float tensor of shape (2**30,) that lists one value.
REPEATED = bytes.fromhex("0801 1208 1206 088080808004 2d0000803f")

CASES = {
    "a length with no checksum": (lambda: struct.pack("<Q", 2**30) + bytes(40), "records", "DataLossError.*checksum"),
    "a length past the limit": (lambda: header(2**40) + bytes(40), "records.shuffle()", "DataLossError.*2 GiB"),
    "a length with no data": (
        lambda: zlib.compress(header(2**31 - 1) + bytes(40)),
        "records",
        "DataLossError.*ends inside",
    ),
    "inflated size": (bomb, "records.shuffle()", "ValueError.*PLAIT_CACHE_SIZE"),
    "keys": (
        lambda: [serialize_example(dict.fromkeys(map(str, range(140_000)), b""))],
        "records.parse()",
        "ValueError.*131,072",
    ),
    "nesting": (lambda: [b"\x1b" * 10**6], "records.parse({'x': VarLenFeature(bytes)})", "ParseError.*100 deep"),
    "a shape": (lambda: [b""], "records.parse({'x': RawFeature((2**20, 2**20), np.uint8)})", r"ValueError.*2\*\*31"),
    "a tensor": (
        lambda: [{"x": REPEATED}],
        "records.parse({'x': TensorFeature([None], np.float32)})",
        "ParseError.*record 0: 'x'",
    ),
    "pixels": (lambda: [{"x": huge_picture()}], "records.parse({'x': ImageFeature()})", "ParseError.*pixels"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory the Linux way")
@pytest.mark.parametrize("case", CASES)
def test_input_past_a_limit_is_refused(case, tmp_path):
    make, pipeline, message = CASES[case]
    path, content = tmp_path / "input", make()
    path.write_bytes(content) if isinstance(content, bytes) else write_records(path, content)
    settings = {**os.environ, "PLAIT_CACHE_SIZE": "20MB", "PLAIT_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", CAPPED, path, pipeline], env=settings, capture_output=True, text=True)
    assert re.match(message, done.stdout), done.stdout + done.stderr
