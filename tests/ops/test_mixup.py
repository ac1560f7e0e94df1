import numpy as np
import pytest
from scipy import stats
from support import stream, values, write_records

from plait import Dataset, ParseError, TensorSpec, TFRecordDataset
from plait.io import FixedLenFeature, LabelsFeature


def constant(value):
    return Dataset.from_tensors({"data": np.full(3, value, np.float64), "label": np.float64(value)})


@pytest.mark.parametrize("alpha", [0.2, 0.4, 1, 3])
def test_the_weight_is_beta_and_shared_by_data_and_labels(alpha):
    batch = next(iter(constant(1).repeat().mixup(constant(0), alpha=alpha, seed=0).batch(5000)))
    assert (batch["data"] == batch["label"][:, None]).all()
    assert stats.kstest(batch["label"], stats.beta(alpha, alpha).cdf).pvalue > 0.001


def test_a_tiny_alpha_gives_weights_near_the_ends_and_no_nan():
    weights = next(iter(constant(1).repeat().mixup(constant(0), alpha=1e-4, seed=0).batch(1000)))["label"]
    assert 400 < (weights > 0.999).sum() < 600
    assert 400 < (weights < 0.001).sum() < 600


def test_elements_outside_the_probability_are_untouched():
    mixed = constant(1).repeat().mixup(constant(np.inf), alpha=5, probability=0.25, seed=0)
    assert 0.72 < (next(iter(mixed.batch(4000)))["label"] == 1).mean() < 0.78


@pytest.fixture
def sounds(tmp_path):
    rng = np.random.default_rng(0)
    spec = {
        "name": FixedLenFeature((), bytes),
        "data": FixedLenFeature((2, 37), np.float32),
        "labels": LabelsFeature(range(9), sep="#"),
    }

    def make(name, count):
        rows = [{"name": f"{name}{i}", "data": rng.random(74), "labels": f"{i % 9}#8"} for i in range(count)]
        return TFRecordDataset(write_records(tmp_path / name, rows)).parse(spec)

    return make("a", 11), make("b", 4)


def test_records_blend_as_their_arrays_and_their_streams_do(sounds):
    def mixed(source):
        first, second = map(source, sounds)
        return first.repeat().mixup(second, alpha=2, seed=0).batch(33)

    labels = np.array([row["labels"] for row in sounds[0]] * 3), np.array([row["labels"] for row in sounds[1]] * 9)[:33]
    data = np.array([row["data"] for row in sounds[0]] * 3), np.array([row["data"] for row in sounds[1]] * 9)[:33]
    for source in (lambda ds: ds, lambda ds: ds.map(dict), lambda ds: stream(list(ds))):
        batch = next(iter(mixed(source)))
        weights = (batch["data"] - data[1]).reshape(33, -1) * (gap := (data[0] - data[1]).reshape(33, -1))
        weights = (weights.sum(1) / (gap * gap).sum(1))[:, None]
        np.testing.assert_allclose(
            batch["data"], weights[..., None] * data[0] + (1 - weights[..., None]) * data[1], atol=1e-5
        )
        np.testing.assert_allclose(batch["labels"], weights * labels[0] + (1 - weights) * labels[1], atol=1e-5)
        assert batch["name"].tolist() == [b"a%d" % (i % 11) for i in range(33)]
        assert 0.1 < weights.std() < 0.4


def test_a_bad_partner_record_is_named(tmp_path):
    spec = {"x": FixedLenFeature((), np.float32)}
    good = TFRecordDataset(write_records(tmp_path / "good", [{"x": 1.0}] * 3)).parse(spec)
    bad = TFRecordDataset(write_records(tmp_path / "bad", [{"x": 1.0}, {"x": [1.0, 2.0]}])).parse(spec)
    with pytest.raises(ParseError, match=r"bad, record 1: 'x' has 2 floats"):
        list(good.mixup(bad))


def test_keys_choose_the_leaves_and_make_integers_float32():
    first = Dataset.from_tensors((np.full(2, 200, np.uint8), 7, 1.0))
    mixed = first.mixup(Dataset.from_tensors((np.full(2, 100, np.uint8), 9, 0.0)), alpha=50, keys=[0], seed=0)
    image, label, weight = next(iter(mixed))
    assert image.dtype == np.float32
    assert 130 < image[0] < 170
    assert (label, weight) == (7, 1)
    assert mixed.element_spec[0] == TensorSpec((2,), np.float32)


def test_the_other_carries_on_across_epochs():
    other = Dataset.from_tensor_slices(np.eye(6, dtype=np.float32))
    mixed = Dataset.from_tensor_slices(np.zeros((2, 6), np.float32)).mixup(other, alpha=9)
    assert [int(np.argmax(row)) for _ in range(3) for row in mixed] == list(range(6))


def test_with_no_other_each_element_is_a_partner_once():
    rows = np.array(values(Dataset.from_tensor_slices(np.eye(40, dtype=np.float32)).mixup(alpha=9, seed=0)))
    assert (np.diag(rows) > 0).all()
    partners = (rows - np.diag(np.diag(rows))) > 0
    assert partners.sum() > 35
    assert (partners.sum(0) == partners.sum(1)).all()


def test_pairing_each_element_with_itself_warns():
    floats = Dataset.from_tensor_slices([1.0, 2.0])
    with pytest.warns(UserWarning, match="itself"):
        floats.shuffle(seed=1).repeat().mixup(floats.shuffle(seed=1))


@pytest.mark.parametrize("hide", [lambda ds: ds, lambda ds: ds.map(lambda x: x)])
@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"y": 1}, {"y": 2}, r"\['y'\].*label or a mask"),
        ({"x": [1.0]}, {"x": [1.0, 2.0]}, r"\['x'\].*\(1,\) and \(2,\)"),
        ({"x": 1.0}, {"z": 1.0}, r"\['x'\].*other dataset"),
    ],
)
def test_what_cannot_be_blended_is_named(first, second, message, hide):
    with pytest.raises(ValueError, match=message):
        list(hide(Dataset.from_tensors(first)).mixup(Dataset.from_tensors(second)))


def test_mixup_after_batch_is_refused():
    with pytest.raises(ValueError, match="before batch"):
        constant(1).batch(2).mixup(constant(0))


def test_a_leaf_is_blended_whatever_its_neighbours_hold_in_its_place():
    ours, theirs = ([{"a": value, "b": value if row % 3 else None} for row in range(30)] for value in (0.0, 1.0))
    blended = list(Dataset.from_sequence(ours).mixup(Dataset.from_sequence(theirs), alpha=1, seed=0))
    assert [row["b"] for row in blended] == [row["a"] if at % 3 else None for at, row in enumerate(blended)]
