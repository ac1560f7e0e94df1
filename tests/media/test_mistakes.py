import warnings

import numpy as np
import pytest
from media_samples import encode, noise

from plait import Dataset, ParseError, audio, image, video
from plait.io import AudioFeature, ImageFeature, MaskFeature


def test_a_name_given_for_contents_is_explained(tmp_path):
    (tmp_path / "picture").write_bytes(encode(noise(4, 4)))
    names = Dataset.list_files(str(tmp_path / "*"))
    functions = image.decode, image.decode_mask, audio.load, audio.info, video.load, video.info
    for ds in (*map(names.map, functions), *map(names.decode, (ImageFeature(), MaskFeature(), AudioFeature()))):
        with pytest.raises(ParseError, match=r"is the name of a file .*picture.*read_files\(\)"):
            list(ds)
    assert next(iter(names.read_files().map(image.decode))).shape == (4, 4, 3)
    for url in (b"s3://bucket/a.jpg?signature=secret", b"s3://user:secret@bucket/a.jpg"):
        with pytest.raises(ParseError, match=r"name of a file \('s3://bucket/a.jpg'\)"):
            image.decode(url)
    with pytest.raises(ParseError, match="is not an image"):
        image.decode(b"Access denied.")


def test_stft_warns_of_samples_by_channels():
    for shape, advice in [((16000, 1), r"signals\.T"), ((4, 16000, 2), "swapaxes")]:
        with pytest.warns(UserWarning, match=advice):
            assert audio.stft(np.zeros(shape), 400, 160).shape == (*shape[:-1], 0, 257)
    with warnings.catch_warnings(action="error"):
        for shape in [(1, 16000), (2,), (2, 10), (500, 300)]:
            audio.stft(np.zeros(shape), 400, 160)


@pytest.mark.parametrize("call", [lambda x: image.resize(x, (2, 2)), lambda x: audio.stft(x, 4, 4)])
def test_masked_values_do_not_come_to_light(call):
    values = np.arange(16.0).reshape(4, 4)
    assert np.array_equal(call(np.ma.array(values)), call(values))
    with pytest.raises(TypeError, match=r"masked array.*\.filled"):
        call(np.ma.masked_less(values, 1))


def test_a_std_in_levels_is_refused_for_uint8():
    with pytest.raises(ValueError, match="Divide its mean and std by 255"):
        list(Dataset.from_tensors(np.ones((2, 2, 3), np.uint8)).augment(image.Normalize(0, 255)))


def test_integers_that_interpolation_would_round_are_refused():
    large = np.full((2, 2), 2**63 - 1)
    assert image.resize(large, (1, 1), "nearest") == 2**63 - 1
    with pytest.raises(ValueError, match="nearest"):
        image.resize(large, (1, 1))
