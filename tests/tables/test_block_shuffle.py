"""`shuffle(blocks=True)`, against the formula of docs/reference/formulas.md."""

import json
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from draws import FORMULAS
from support import values

from plait import Dataset, ParquetDataset, StateError
from plait._formats.table.parquet import ParquetFiles
from plait._runtime import pace
from plait.testing import check_resume


def numbers(path, lengths):
    """Row numbers, in groups of these lengths."""
    with pq.ParquetWriter(path, pa.schema({"n": pa.int64()})) as writer:
        for rows in np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1]):
            writer.write_table(pa.table({"n": rows}))
    return ParquetDataset(path)


def has_copy(cache_dir):
    return any(cache_dir.rglob("*.inflated"))


def order_of(ds):
    return [n for batch in values(ds.batch(7)) for n in batch["n"]]


@pytest.mark.parametrize("seed", range(12))
def test_it_follows_the_documented_formula(tmp_path, seed):
    rng = random.Random(seed)
    lengths, size = rng.choices(rng.choice([[1], [1, 2, 9, 40]]), k=rng.randint(1, 40)), rng.choice([1, 5, 64, 9999])
    shuffled = numbers(tmp_path / "0.parquet", lengths).shuffle(size, seed, blocks=True)
    wanted = [FORMULAS["shuffle_blocks"](seed, epoch, lengths, size) for epoch in range(3)]
    assert sorted(wanted[0]) == list(range(sum(lengths)))
    assert order_of(shuffled.repeat(3).at_epoch(0)) == [n for epoch in wanted for n in epoch]
    assert [shuffled.at_epoch(2)[at]["n"] for at in (-1, 0)] == [wanted[2][-1], wanted[2][0]]


def test_the_order_matches_the_golden_file(tmp_path):
    shuffled = numbers(tmp_path / "0.parquet", [5, 3, 8, 1, 6]).shuffle(8, seed=1, blocks=True)
    assert order_of(shuffled) == json.loads((Path(__file__).parents[1] / "golden/block-order.json").read_text())


def test_an_epoch_decodes_each_block_once(tmp_path, monkeypatch):
    decoded, lots = [], ParquetFiles.lots
    monkeypatch.setattr(ParquetFiles, "lots", lambda self, *place: decoded.append(place[1]) or lots(self, *place))
    assert len(order_of(numbers(tmp_path / "0.parquet", [50] * 40).shuffle(120, blocks=True))) == 2000
    # The first few of the next epoch are decoded ahead.
    assert set(decoded) == set(range(40))
    assert len(decoded) <= 48


def test_a_state_resumes_only_on_the_same_blocks(tmp_path):
    def make(lengths):
        return numbers(tmp_path / f"{lengths[0]}.parquet", lengths).shuffle(4, seed=0, blocks=True).batch(2)

    check_resume(lambda: make([3, 5, 4]))
    with pytest.raises(StateError):
        iter(make([5, 3, 4])).load_state_dict(iter(make([3, 5, 4])).state_dict())


def test_only_elementwise_stages_may_come_first(tmp_path):
    ds = numbers(tmp_path / "0.parquet", [3, 3])
    assert order_of(ds.map(dict).shuffle(4, 0, blocks=True)) == order_of(ds.shuffle(4, 0, blocks=True))
    for other in (ds.skip(1), ds.batch(2), ds.filter(bool), Dataset.range(4)):
        with pytest.raises(ValueError, match="element-wise"):
            other.shuffle(4, blocks=True)
    with pytest.raises(ValueError, match="buffer_size"):
        ds.shuffle(blocks=True)


@pytest.mark.parametrize("replicas", [1, 4])
def test_a_rank_decodes_and_holds_only_the_blocks_of_its_lanes(tmp_path, monkeypatch, cache_dir, replicas):
    decoded, lots, held, hold = [], ParquetFiles.lots, [], ParquetFiles.hold_blocks
    monkeypatch.setattr(ParquetFiles, "lots", lambda self, *place: decoded.append(place[1]) or lots(self, *place))
    monkeypatch.setattr(ParquetFiles, "hold_blocks", lambda *given: held.append(len(set(given[2]))) or hold(*given))
    monkeypatch.setattr(pace, "MOST_ROWS", 2)
    lengths, lanes = [25] * 119 + [28], 4 // replicas
    ds = numbers(tmp_path / "0.parquet", lengths).shuffle(100, 0, blocks=True).repeat(2).batch(20, lanes=4)
    wanted = FORMULAS["lane_batches"]([FORMULAS["shuffle_blocks"](0, e, lengths, 100) for e in range(2)], 20, 4)
    for rank in range(replicas):
        decoded.clear()
        found = [batch["n"] for batch in values(ds.distribute(replicas, rank).at_epoch(0))]
        assert found == values(np.array_split(batch, replicas)[rank] for batch in wanted)
        # A lane is 30 blocks of a pass. Its first and last windows are shared, and it is dealt what is left over.
        assert len(decoded) <= 2 * lanes * (30 + 7)
    assert max(held) <= lanes * 16
    assert not has_copy(cache_dir)


def test_worker_processes_read_in_lanes_too(tmp_path, cache_dir):
    shuffled = numbers(tmp_path / "0.parquet", [50] * 100).shuffle(100, 0, blocks=True)
    found = values(shuffled.map(dict, 2, processes=True).batch(20, lanes=4).at_epoch(0))
    # With no lanes to go by, they would find their positions scattered, and make a decoded copy.
    assert not has_copy(cache_dir)
    assert found == values(shuffled.batch(20, lanes=4).at_epoch(0))
    assert values(shuffled.shuffle().take(50)) and has_copy(cache_dir)
