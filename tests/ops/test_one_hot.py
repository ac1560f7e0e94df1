"""`one_hot`."""

import numpy as np
import pytest
from support import plain, stream, values, write_records

from plait import Dataset, Ragged, TensorSpec, TFRecordDataset
from plait.io import FixedLenFeature, VarLenFeature


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.int32, np.uint64, np.int64, ">i4"])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3, 4), (2, 1, 3, 1, 2)])
def test_it_agrees_with_numpy(dtype, shape):
    labels = np.random.default_rng(0).integers(5, size=(6, *shape)).astype(dtype)
    wanted = np.eye(5)[labels.astype(int)] * 0.8 + 0.04
    for source in (Dataset.from_tensor_slices({"y": labels}), stream([{"y": label} for label in labels])):
        encoded = source.one_hot("y", 5, smoothing=0.2)
        assert encoded.element_spec == {"y": TensorSpec((*shape, 5), np.float32)}
        found = next(iter(encoded.batch(6)))["y"]
        assert found.dtype == np.float32 and np.allclose(found, wanted)


def test_before_or_after_batch_and_with_lists_of_labels(tmp_path):
    records = write_records(tmp_path / "a", [{"y": 1, "tags": [0, 1]}, {"y": 0}])
    parsed = TFRecordDataset(records).parse({"y": FixedLenFeature((), int), "tags": VarLenFeature(int)})
    for batches in (
        parsed.batch(2).cache().one_hot("y", 2).one_hot("tags", 2),
        parsed.one_hot("y", 2).one_hot("tags", 2).batch(2),
        parsed.batch(2).one_hot("y", 2).one_hot("tags", 2),
    ):
        assert isinstance(batches[0]["tags"], Ragged)
        assert plain(batches[0]) == {"y": [[0, 1], [1, 0]], "tags": [[[1, 0], [0, 1]], []]}
    assert values(stream([[1], []]).one_hot(None, 2)) == [[[0, 1]], []]


@pytest.mark.parametrize("label", [-1, 3, 2**62])
def test_a_label_out_of_range_fails_its_own_element(label, tmp_path):
    records = TFRecordDataset(write_records(tmp_path / "a", [{"y": 0}, {"y": label}, {"y": 2}]))
    for source, place in (
        (records.parse({"y": FixedLenFeature((), int)}), "a, record 1"),
        (Dataset.from_tensor_slices({"y": [0, label, 2]}), "Element 1"),
    ):
        with pytest.raises(ValueError, match=rf"{place}: .* 0 to 2, but element\['y'\] holds {label}"):
            list(source.one_hot("y", 3).batch(3))
        assert values(source.one_hot("y", 3).ignore_errors()) == [{"y": [1, 0, 0]}, {"y": [0, 0, 1]}]


@pytest.mark.parametrize(
    ("label", "arguments", "message"),
    [
        (1.0, ("y", 3), "takes integers"),
        ("cat", ("y", 3), "takes integers"),
        (1, ("x", 3), "'x' is not in"),
        (1, (None, 3), "needs keys"),
        (1, ("y", 0), "depth"),
    ],
)
def test_mistakes_are_named(label, arguments, message):
    for source in (Dataset.from_tensors({"y": label}), stream([{"y": label}])):
        with pytest.raises(ValueError, match=message):
            list(source.one_hot(*arguments))
