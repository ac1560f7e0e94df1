import base64
import hashlib
import io
import wave
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from support import write_records

from plait._inspect.pictures import PALETTE
from plait.io import serialize_tensor

RNG = np.random.default_rng(0)
IMAGE = RNG.integers(0, 256, (24, 24, 3), np.uint8)
MASK = RNG.integers(0, 4, (24, 24), np.uint8)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.text, self.source = [], [], text
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)

    def all(self, name):
        return [attributes for tag, attributes in self.elements if tag == name]

    def media(self, name):
        return [base64.b64decode(attributes["src"].partition(",")[2]) for attributes in self.all(name)]

    def pictures(self):
        return [np.asarray(Image.open(io.BytesIO(data)).convert("RGB")) for data in self.media("img")]

    def check_inert(self):
        assert not {"script", "link", "iframe", "a", "object", "form"} & {tag for tag, _ in self.elements}
        for _, attributes in self.elements:
            assert attributes.get("src", "data:").startswith("data:")
            assert not any(name.startswith("on") or name in ("href", "style") for name in attributes)
        style = self.source.partition("<style>")[2].partition("</style>")[0]
        (policy,) = (meta["content"] for meta in self.all("meta") if "http-equiv" in meta)
        assert policy.startswith("default-src 'none'")
        assert base64.b64encode(hashlib.sha256(style.encode()).digest()).decode() in policy


@pytest.fixture
def view(plait, tmp_path):
    def run(records, *options):
        path = write_records(tmp_path / "<i>a", records) if isinstance(records, list) else records
        plait("view", path, "-o", tmp_path / "page.html", *options)
        return Page((tmp_path / "page.html").read_text("utf-8"))

    return run


def encoded(array, kind, palette=False):
    picture = Image.fromarray(array)
    if palette:
        picture.putpalette(bytes(range(12)))
    picture.save(data := io.BytesIO(), kind)
    return data.getvalue()


def test_every_real_file_gives_an_inert_page(view, manifest):
    pages = {path.name.partition("_")[0]: view(path) for path in manifest}
    for page in pages.values():
        page.check_inert()
    assert len(pages["starcraft"].pictures()) == 20 and len(pages["nsynth"].all("audio")) == 3
    assert len(pages["detection.tfrecord"].all("rect")) == 3 and len(pages["taxi"].all("tr")) == 21
    assert pages["deeplab"].source.count('class="over"') == 3


@pytest.mark.parametrize("more", [{}, {"long": "x" * 100}, {"<img src=x onerror=f()>": [0.5] * 100}])
def test_keys_and_values_stay_text(view, more):
    attack = "</td></dd><script>\"'&lt;"
    page = view([{attack: attack, "svg": "<svg onload=f()>", "list": [attack, "\u202e"], **more}] * 2)
    page.check_inert()
    assert page.text.count(attack) >= 3 and "<i>a" in page.text and "\u202e" not in page.source


def test_other_messages_stay_text(view):
    page = view([b"\x1a\x08<script>"])
    page.check_inert()
    assert '3: "<script>"' in page.text


@pytest.mark.parametrize("palette", [False, True])
def test_pictures_are_embedded_as_they_are_with_masks_in_class_colours(view, palette):
    jpeg = encoded(IMAGE, "JPEG")
    page = view([{"photo": jpeg, "mask": encoded(MASK, "PNG", palette)}])
    image, under, mask = page.media("img")
    assert image == under == jpeg
    colours = np.asarray(Image.open(io.BytesIO(mask)).convert("RGBA"))
    np.testing.assert_array_equal(colours[..., :3], PALETTE[MASK])
    np.testing.assert_array_equal(colours[..., 3] == 0, MASK == 0)


def test_tensors_and_raw_bytes_become_pictures(view):
    wide = IMAGE[:10]
    for record, options, expected in [
        ({"x": serialize_tensor(wide)}, (), wide),
        ({"x": IMAGE.tobytes()}, (), IMAGE),
        ({"x": wide.tobytes(), "height": 10, "width": 24}, (), wide),
        ({"x": (wide / 255).astype("f").tobytes(), "x_shape": wide.shape}, (), wide),
        ({"x": wide.tobytes()}, ("--array", "x", "uint8", "-1,24,3"), wide),
        ({"x": wide.ravel()}, ("--array", "x", "uint8", "10x24x3"), wide),
    ]:
        np.testing.assert_array_equal(view([record], *options).pictures(), [expected])


@pytest.mark.parametrize(
    ("more", "options", "rate"),
    [({}, (), 16000), ({"sample_rate": 8000}, (), 8000), ({}, ("--sample-rate", 44100), 44100)],
)
def test_samples_can_be_played(view, more, options, rate):
    samples = np.sin(np.arange(3000) / 10) / 2
    (sound,) = view([{"audio": samples, **more}], *options).media("audio")
    with wave.open(io.BytesIO(sound)) as reader:
        assert reader.getframerate() == rate
        np.testing.assert_allclose(np.frombuffer(reader.readframes(9999), "<i2") / 32767, samples, atol=1e-4)
    assert view([{"file": sound}]).media("audio") == [sound]


def test_plots_leave_out_what_is_not_finite(view):
    page = view([{"x": [np.nan, np.inf, *range(100)], "y": [np.nan] * 100}])
    assert [len(line["points"].split()) for line in page.all("polyline")] == [200, 0]
    assert any("2 not finite" in text for text in page.text)


def test_start_and_count(view):
    page = view([{"n": 100 + n} for n in range(9)], "-s", 3, "-n", 2)
    assert [text for text in page.text if text.startswith("10")] == ["103", "104"]


@pytest.mark.parametrize(
    "form", [("x", "uint8", "5,5"), ("y", "uint8", "3"), ("x", "object", "3"), ("x", "uint8", "a")]
)
def test_a_wrong_array_option_is_an_error(plait, tmp_path, form):
    path = write_records(tmp_path / "a", [{"x": b"abc"}])
    assert "--array" in plait("view", path, "-o", tmp_path / "p.html", "--array", *form, code=2).stderr
    assert not (tmp_path / "p.html").exists()
