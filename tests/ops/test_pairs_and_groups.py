import itertools
import json
import pickle
import random
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from draws import FORMULAS, fold
from scipy import stats
from support import stream, values

import plait
from plait import Dataset, StateError, TensorSpec
from plait.testing import check_resume

GOLDEN = Path(__file__).parents[1] / "golden" / "pairs-and-groups.json"
# Labels with fewer elements than a group, and with too many for a permutation's table.
LABELS = np.random.RandomState(0).permutation(np.repeat([70, -3, 5, 9, 2**40, 0], [1, 3, 4, 7, 40, 65]))


def grouped(labels=LABELS, groups=3, size=4, seed=0):
    return Dataset.range(len(labels)).sample_groups(labels, groups, size, seed=seed)


@pytest.mark.parametrize("length", [0, 1, 2, 3, 7, 150])
def test_combinations_are_those_of_itertools(length):
    pairs, wanted = Dataset.range(length).combinations(), list(itertools.combinations(range(length), 2))
    assert len(pairs) == len(wanted)
    assert values(pairs) == wanted == [FORMULAS["combination"](length, at) for at in range(len(wanted))]


@pytest.mark.parametrize("length", [3000, 10**9, 2**32])
def test_combinations_are_exact_on_both_sides_of_the_start_of_a_row(length):
    rng, last = random.Random(length), length - 2
    rows = {*range(1500), *range(last - 1500, last + 1), *(rng.randint(0, last) for _ in range(5000))}
    wanted = {}
    for row in rows:
        start = row * (2 * length - row - 1) // 2
        for column in {row + 1, min(row + 2, length - 1), max(length - 2, row + 1), length - 1}:
            wanted[start + column - row - 1] = [row, column]
    pairs = Dataset.range(length).combinations()
    assert np.stack(pairs.select(list(wanted)).batch(len(wanted))[0], 1).tolist() == list(wanted.values())
    assert pairs[len(pairs) - 1] == (length - 2, length - 1)


def test_combinations_follow_their_inputs_epoch_and_keep_its_structure():
    rows = Dataset.from_tensor_slices({"x": np.arange(5), "name": list("abcde")}).shuffle(seed=1)
    for epoch in range(2):
        assert values(rows.combinations().at_epoch(epoch)) == [*itertools.combinations(values(rows.at_epoch(epoch)), 2)]
    assert Dataset.range(3).combinations().element_spec == (TensorSpec((), np.int64),) * 2


def test_an_element_that_fails_takes_only_its_own_pairs_with_it():
    pairs = Dataset.range(5).map(lambda x: 12 // (int(x) - 2)).combinations().ignore_errors()
    assert values(pairs) == list(itertools.combinations([-6, -12, 12, 6], 2))


def test_groups_follow_the_documented_formula():
    key = fold(7, fold(zlib.crc32(b"sample_groups"), zlib.crc32(b"range")))
    wanted = [FORMULAS["sample_groups"](key, 2, LABELS.tolist(), 3, 4, at) for at in range(120)]
    assert values(grouped(seed=7).at_epoch(2)) == wanted


def golden_cases():
    return {
        "combinations": Dataset.range(10**9).combinations().shuffle(seed=0).take(4).map(lambda a, b: np.array([a, b])),
        "groups": grouped(np.arange(200) ** 2 % 7, 2, 3, seed=1).at_epoch(3).take(18),
        "many labels": grouped([f"n{n // 2}" for n in range(100)], 4, 3, seed=2).take(24),
    }


@pytest.mark.parametrize("name", golden_cases())
def test_they_match_the_golden_file(name):
    assert values(golden_cases()[name]) == json.loads(GOLDEN.read_text())[name]


def test_a_run_has_different_labels_and_repeats_only_where_a_label_is_short():
    sizes = Counter(LABELS.tolist())
    assert len(grouped(groups=2, size=7)) == 112
    for run in grouped().repeat(20).batch(4).batch(3):
        assert len(set(LABELS[run[:, 0]])) == 3
        for group in run:
            (label,) = set(LABELS[group].tolist())
            uses = Counter(group.tolist()).values()
            assert len(uses) == min(4, sizes[label]) and max(uses) - min(uses) <= 1


def test_labels_and_their_elements_are_drawn_evenly_and_anew():
    runs = grouped().repeat(3000).batch(3000 * 120).at_epoch(0)[0].reshape(-1, 3, 4)
    names, labels = np.unique(LABELS, return_inverse=True)

    def even(*columns, cells):
        counts = np.unique(np.stack(columns), axis=1, return_counts=True)[1]
        return len(counts) == cells and stats.chisquare(counts).pvalue > 1e-3

    chosen = labels[runs[:, :, 0]]
    assert even(*chosen.T, cells=6 * 5 * 4)
    assert even(chosen[::2, 0], chosen[1::2, 0], cells=6 * 6)
    for label in range(2, len(names)):
        groups, count = runs[chosen == label], (labels == label).sum()
        if count >= 4:
            assert all(even(groups[:, at], cells=count) for at in range(4))
        if 4 <= count <= 40:
            assert even(groups[:, 0], groups[:, 3], cells=count * (count - 1))


@pytest.mark.parametrize(
    "form",
    [list, lambda x: x.astype(str), lambda x: x.astype(bytes), lambda x: ["a" + "\0" * (n % 11) for n in x.tolist()]],
)
def test_the_names_and_type_of_the_labels_change_no_draw(form):
    assert values(grouped(form(LABELS))) == values(grouped())


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: stream([1]).combinations(), ValueError, "combinations needs positions"),
        (lambda: Dataset.counter().combinations(), ValueError, "combinations needs a finite dataset"),
        (lambda: Dataset.range(2**32 + 1).combinations(), ValueError, "more than the limit"),
        (lambda: stream([1]).sample_groups([1], 1, 1), ValueError, "sample_groups needs positions"),
        (lambda: Dataset.counter().sample_groups([1], 1, 1), ValueError, "needs a finite dataset"),
        (lambda: Dataset.range(3).sample_groups([1, 2], 1, 1), ValueError, "each of the 3 elements, but has 2"),
        (lambda: grouped(groups=7), ValueError, "7 different labels for each run, but there are 6"),
        (lambda: grouped([]), ValueError, "there are 0"),
        (lambda: grouped(size=0), ValueError, "size"),
        (lambda: grouped(np.ones(3)), TypeError, "integers or text, not float64"),
        (lambda: grouped(np.ones((3, 2), int)), TypeError, r"shape \(3, 2\)"),
        (lambda: grouped(["a", None]), TypeError, "label 1 is None"),
    ],
)
def test_misuse_is_explained(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_labels_that_cannot_do_what_is_meant_get_a_warning():
    with pytest.warns(match="labels go with positions"):
        Dataset.range(120).shuffle().sample_groups(LABELS, 2, 2)
    with pytest.warns(match="too few for one run"):
        assert values(grouped(size=41)) == []


def test_a_state_is_of_one_set_of_labels():
    with pytest.raises(StateError, match="checksum of labels"):
        iter(grouped(LABELS[::-1])).load_state_dict(iter(grouped()).state_dict())
    check_resume(lambda: grouped(seed=None).batch(12).prefetch())


@pytest.mark.parametrize("make", [lambda: Dataset.range(9).shuffle(seed=0).combinations(), grouped])
def test_they_work_with_the_other_stages(make, tmp_path):
    wanted = values(make())
    check_resume(lambda: make().batch(12).prefetch())
    assert values(pickle.loads(pickle.dumps(make()))) == values(make().at_epoch(0).cache(tmp_path)) == wanted
    assert values(Dataset.mix([make(), make()]).take(20))[::2] == wanted[:10]
    assert values(make().batch(12).distribute(3, 1).unbatch()) == [
        x for at, x in enumerate(wanted) if at % 12 // 4 == 1
    ]
    assert "Resumes in constant time" in make().explain()
    assert make()._node.name in str(plait.profile(make(), steps=3))
