"""Inputs that are alike are planned in one pass, which must give what each gives alone."""

import numpy as np
import pytest
from support import values, write_records

from plait import DataLossError, Dataset, TFRecordDataset, TokenDataset
from plait._core.node import Run
from plait._ops.order.shuffle import Shuffle
from plait.io import FixedLenFeature


def source(folder, rng, number):
    count, path = int(rng.choice([1, 5, 40, 700])), folder / f"{number}.bin"
    ids = number * 1000 + np.arange(2 * count).reshape(count, 2)
    if rng.integers(2):
        ids.astype(dtype := [np.uint16, np.int32][rng.integers(2)]).tofile(path)
        return TokenDataset(path, 2, dtype=dtype)
    return TFRecordDataset(write_records(path, [{"x": row} for row in ids]))


def dressed(ds, rng):
    ds = [ds, ds.shuffle(seed=1), ds.shuffle(), ds.shuffle(3), ds.shuffle(reshuffle_each_iteration=False)][
        rng.choice(5, p=[0.1, 0.3, 0.4, 0.1, 0.1])
    ]
    ds = ds.repeat(2) if rng.integers(5) == 0 else ds
    return ds.parse({"x": FixedLenFeature([2], np.int64)}) if ds.element_spec.dtype is bytes else ds


@pytest.mark.parametrize("seed", range(12))
def test_one_pass_gives_what_many_do(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    inputs = [dressed(source(tmp_path, rng, number), rng) for number in range(30)]
    inputs = [ds for ds in inputs if isinstance(ds.element_spec, dict) == bool(seed % 2)]
    weights = rng.random(len(inputs)) ** 3 + 0.01
    ds = [
        lambda: Dataset.mix(inputs, weights),
        lambda: Dataset.mix([ds.repeat() for ds in inputs], weights, schedule={999: weights[::-1]}),
        lambda: Dataset.mix(inputs, weights).take(7).repeat(),
        lambda: Dataset.mix(inputs, weights, lead=0).repeat(),
        lambda: Dataset.mix(inputs, weights, lead=0).take(11).repeat(),
        lambda: inputs[0].concatenate(inputs[1]).concatenate(inputs[2]).shuffle().repeat(),
    ][seed // 2]().take(3000)
    together = values(ds.at_epoch(3))
    monkeypatch.setattr(Run, "stage_by_stage", True)
    assert together == values(ds.at_epoch(3))


def test_many_inputs_take_one_pass_and_an_unused_one_is_not_opened(tmp_path, monkeypatch):
    files = [write_records(tmp_path / str(number), [b"%d" % number] * 50) for number in range(20)]
    (tmp_path / "unused").write_bytes(b"not records at all")
    inputs = [TFRecordDataset(file).shuffle() for file in [*files, tmp_path / "unused"]]
    calls, gather = [], Shuffle.gather
    monkeypatch.setattr(Shuffle, "gather", lambda *given: calls.append(given) or gather(*given))
    batches = list(Dataset.mix(inputs, [1] * 20 + [0]).batch(200).take(100))
    assert {record for batch in batches for record in batch} == {b"%d" % number for number in range(20)}
    assert len(calls) == 20


def test_damage_is_named_in_one_pass_too(tmp_path):
    files = [write_records(tmp_path / name, [b"abc"] * 500) for name in "xy"]
    data = bytearray(files[1].read_bytes())
    data[19 * 400 + 13] ^= 1
    files[1].write_bytes(data)
    with pytest.raises(DataLossError) as caught:
        list(Dataset.mix([TFRecordDataset(file).shuffle(seed=0) for file in files]).take(1000))
    assert (caught.value.path, caught.value.record) == (str(files[1]), 400)
