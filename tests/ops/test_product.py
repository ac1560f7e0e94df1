import itertools
import math
from collections import Counter

import numpy as np
import pytest
from support import stream, values, write_records

from plait import Dataset, TFRecordDataset


def test_files_of_three_and_six_give_all_pairs_in_a_new_order(tmp_path):
    a, b = (TFRecordDataset(write_records(tmp_path / str(n), [{"id": i} for i in range(n)])).parse() for n in (3, 6))
    pairs = Dataset.product(a, b).shuffle(seed=1).batch(2)
    epochs = [values(pairs) for _ in range(3)]
    orders = [tuple(pair for x, y in epoch for pair in zip(x["id"], y["id"], strict=True)) for epoch in epochs]
    assert len(pairs) == len(epochs[0]) == 9
    assert all(sorted(order) == list(itertools.product(range(3), range(6))) for order in orders)
    assert len(set(orders)) == 3


@pytest.mark.parametrize("sizes", [(4,), (3, 5), (2, 3, 4), (3, 0), (0, 3), (2, 0, 2), (1, 1)])
@pytest.mark.parametrize("source", [Dataset.range, lambda n: stream(range(n))])
def test_rows_order_is_that_of_itertools(sizes, source):
    product = Dataset.product(tuple(map(source, sizes)))
    wanted = list(itertools.product(*map(range, sizes)))
    assert values(product) == wanted
    assert [row for batch in values(product.batch(4)) for row in zip(*batch, strict=True)] == wanted


@pytest.mark.parametrize("sizes", [(3, 6), (4, 6), (5, 7), (6, 6), (2, 4, 6), (6, 4, 9)])
def test_balanced_order_uses_each_input_evenly_in_every_prefix(sizes):
    rows = values(Dataset.product(*map(Dataset.range, sizes), order="balanced"))
    assert sorted(rows) == list(itertools.product(*map(range, sizes)))
    for side, size in enumerate(sizes):
        uses = Counter(dict.fromkeys(range(size), 0))
        for row in rows:
            uses[row[side]] += 1
            assert max(uses.values()) - min(uses.values()) <= 1


def test_balanced_order_follows_its_formula_far_in():
    m, n = 3 * 10**9, 2 * 10**9
    product = Dataset.product(Dataset.range(m), Dataset.range(n), order="balanced")
    for k in (0, 7 * 10**9 + 1, m * n - 1):
        assert product[k] == (k % m, (k + k // math.lcm(m, n)) % n)


def test_a_trillion_pairs_shuffle_without_being_listed():
    side = Dataset.range(10**6)
    left, right = next(iter(Dataset.product(side, side).shuffle(seed=0).batch(4096)))
    assert len(set(zip(left, right, strict=True))) == 4096
    assert abs(left.mean() - 5e5) < 2e4
    assert abs(np.corrcoef(left, right)[0, 1]) < 0.06


def test_a_repeated_element_is_made_once_in_a_batch():
    calls = []
    left = Dataset.range(2).map(lambda x: calls.append(int(x)) or np.full(2, x))
    batch, _ = Dataset.product(left, Dataset.range(50)).batch(100)[0]
    assert calls == [0, 1]
    assert batch[:, 0].tolist() == [0] * 50 + [1] * 50


def test_what_cannot_be_walked_is_refused():
    with pytest.raises(ValueError, match="endless"):
        Dataset.product(Dataset.range(2), Dataset.range(2).repeat())
    with pytest.raises(ValueError, match=r"from_generator.*cache\(\)"):
        Dataset.product(Dataset.range(2), stream([1]), order="balanced")
    with pytest.raises(ValueError, match="limit"):
        Dataset.product(Dataset.range(2**32), Dataset.range(2**32))
