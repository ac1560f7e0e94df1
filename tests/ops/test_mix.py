import itertools
import json
import math
import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from support import stream, values, write_records

import plait
from plait import Dataset, StateError, TFRecordDataset
from plait._ops.combine.mix_pattern import Stretch

BIG = 10**6


def tagged(count):
    """Endless inputs whose elements are (input, number)."""
    return [Dataset.zip(Dataset.from_tensors(index).repeat(), Dataset.counter()) for index in range(count)]


def pattern(weights, count, start=0, **options):
    return Dataset.mix(tagged(len(weights)), weights, **options).skip(start).take(count).batch(count)[0]


def model(weights, position):
    """The documented formula in Python's integers: the input, and its element's number."""
    inputs = list(range(len(weights)))
    weights = [Fraction(str(weight)) for weight in weights]
    while len(inputs) > 1:
        share = sum(weights[i] for i in inputs[::2]) / sum(weights[i] for i in inputs)
        share = math.floor(share * 2**63 + Fraction(1, 2))
        before, after = ((n * share + 2**62) >> 63 for n in (position, position + 1))
        inputs, position = (inputs[::2], before) if after > before else (inputs[1::2], position - before)
    return inputs[0], position


def random_weights(rng, count):
    weights = [rng.choice([0, 1, 2, 7, rng.random(), rng.random() ** 8]) for _ in range(count)]
    return weights if any(weights) else [1] * count


def test_the_pattern_is_frozen():
    assert "".join(map(str, pattern([5, 3, 2], 20)[0])) == "01200102100120010210"
    assert (
        "".join(map(str, pattern([1, 1, 1], 20, schedule={4: [0, 1, 3], 13: [5, 1, 0]})[0])) == "01201222122210000010"
    )


@pytest.mark.parametrize("count", range(1, 12))
def test_equal_weights_take_turns(count):
    assert pattern([1] * count, 4 * count)[0].tolist() == list(range(count)) * 4


def test_every_prefix_is_in_proportion_and_no_element_is_lost():
    rng = random.Random(0)
    for _ in range(60):
        weights = random_weights(rng, rng.randint(2, 20))
        owners, numbers = pattern(weights, 2000)
        for index, weight in enumerate(weights):
            mine = owners == index
            assert np.abs(np.cumsum(mine) - np.arange(1, 2001) * weight / sum(weights)).max() < len(weights)
            assert numbers[mine].tolist() == list(range(mine.sum()))
            assert weight or not mine.any()


def test_far_positions_follow_the_formula_and_stay_in_proportion():
    rng = random.Random(1)
    for _ in range(60):
        weights, start = random_weights(rng, rng.randint(2, 9)), rng.choice([0, 10**9, rng.getrandbits(62), 2**63 - 9])
        found = list(zip(*(column.tolist() for column in pattern(weights, 5, start)), strict=True))
        assert found == [model(weights, start + offset) for offset in range(5)]
        exact = [Fraction(str(weight)) for weight in weights]
        assert abs(found[0][1] - start * exact[found[0][0]] / sum(exact)) < len(weights)


def test_weights_that_are_in_the_same_ratio_give_the_same_pattern():
    for weights in ([0.1, 0.2, 0.7], np.float32([0.1, 0.2, 0.7]), [1e-300, 2e-300, 7e-300], np.array([10, 20, 70])):
        assert pattern(weights, 200)[0].tolist() == pattern([1, 2, 7], 200)[0].tolist()


def test_rounding_does_not_add_up_over_a_long_schedule():
    rng = random.Random(2)
    for count in (2, 3, 5, 8):
        starts = list(itertools.accumulate(rng.randint(1, 4) for _ in range(400)))
        schedule = {start: random_weights(rng, count) for start in [0, *starts]}
        owners, numbers = pattern([1] * count, starts[-1], schedule=schedule)
        shares = np.array([np.divide(row, sum(row)) for row in schedule.values()])
        shares = np.repeat(shares[:-1], np.diff([0, *starts]), axis=0)
        assert shares[np.arange(len(owners)), owners].all()
        assert np.abs(np.cumsum(np.eye(count)[owners] - shares, axis=0)).max() < count
        assert all(numbers[owners == index].tolist() == list(range((owners == index).sum())) for index in range(count))


def test_inputs_cycle_through_their_own_epochs():
    small = Dataset.range(5).shuffle(seed=0)
    mixed = Dataset.mix({"small": small, "large": Dataset.range(100, 200)}, {"large": 1, "small": 3})
    for epoch in (0, 1):
        found = [value for value in values(mixed.at_epoch(epoch).take(40)) if value < 100]
        assert found == values(small.repeat().at_epoch(epoch).take(30))


@pytest.mark.parametrize("wrap", [stream, lambda rows: Dataset.from_tensor_slices(rows).prefetch()])
def test_streams_mix_as_indexed_inputs_do(wrap):
    rows, options = [[0, 1, 2], [10, 11], [20, 21, 22, 23]], {"weights": [1, 2, 0.5], "schedule": {17: [3, 0, 1]}}
    wanted = values(Dataset.mix([Dataset.from_tensor_slices(row) for row in rows], **options).take(60).batch(7))
    assert values(Dataset.mix([wrap(row) for row in rows], **options).take(60).batch(7)) == wanted
    plait.testing.check_resume(lambda: Dataset.mix([wrap(row) for row in rows], **options), 25)


def test_the_epochs_of_a_led_mix_are_stretches_of_the_endless_one():
    inputs = [Dataset.range(7).shuffle(seed=1), Dataset.range(100, 150).shuffle(seed=2), Dataset.range(200, 203)]
    led = Dataset.mix(inputs, [2, 3, 1], lead=0)
    assert len(led) == 21
    endless = values(Dataset.mix(inputs, [2, 3, 1]).at_epoch(0).take(21 * 5))
    assert [value for epoch in range(5) for value in values(led.at_epoch(epoch))] == endless
    assert values(led.repeat(5).at_epoch(0)) == endless


def test_a_led_mix_counts_epochs_and_is_exact_past_64_bits():
    led = Dataset.mix({"a": Dataset.range(4), "b": Dataset.range(10, 17)}, lead="a")
    assert [values(led)[1::2] for _ in range(2)] == [[10, 11, 12, 13], [14, 15, 16, 10]]
    assert values(led.at_epoch(2**63))[1] == 10 + 4 * 2**63 % 7


def test_a_stream_in_a_led_mix_restarts_and_says_so():
    with pytest.warns(UserWarning, match="input 1 is a stream"):
        led = Dataset.mix([Dataset.range(2), stream([10, 11, 12]), Dataset.range(20, 25)], lead=0)
    assert [values(led), values(led)] == [[0, 10, 20, 1, 11, 21], [0, 10, 22, 1, 11, 23]]


def test_an_empty_input_with_weight_is_an_error(tmp_path):
    names = Dataset.from_tensors(b"x")
    with pytest.raises(ValueError, match="input 1 is empty"):
        Dataset.mix([Dataset.range(3), Dataset.range(0)])
    empty = TFRecordDataset(write_records(tmp_path / "empty", []))
    for other, lead in [(stream([]), None), (empty, None), (empty.shuffle(), None), (empty, 0)]:
        with pytest.raises(ValueError, match="input 1 is empty"):
            values(Dataset.mix([names, other], lead=lead).take(4))
    with pytest.raises(ValueError, match="input 1 is empty"):
        values(Dataset.mix([names, stream([])]).ignore_errors().take(4))
    assert values(Dataset.mix([Dataset.range(2), Dataset.range(0)], [1, 0]).take(3)) == [0, 1, 0]


A = Dataset.range(3)


@pytest.mark.parametrize(
    ("inputs", "options", "error", "words"),
    [
        ([], {}, ValueError, "at least one"),
        ([A, A], {"weights": [1]}, ValueError, "one number for each"),
        ([A, A], {"weights": [1, -1]}, ValueError, "not negative"),
        ([A, A], {"weights": [1, math.nan]}, ValueError, "finite"),
        ([A, A], {"weights": [0, 0]}, ValueError, "above zero"),
        ([A, A], {"weights": [1, "2"]}, TypeError, "must be a number"),
        ([A, A], {"weights": {0: 1, 1: 1}}, TypeError, "are a list"),
        ({"a": A}, {"weights": [1]}, TypeError, "are a dict"),
        ({"a": A}, {"weights": {"b": 1}}, ValueError, "keys"),
        ([A, A], {"schedule": {-1: [1, 1]}}, ValueError, "at least 0"),
        ([A, A], {"schedule": {5: [1]}}, ValueError, r"schedule\[5\]"),
        ([A, A], {"schedule": {5: [1, 2]}, "lead": 0}, ValueError, "not both"),
        ([A, A], {"lead": 2}, ValueError, "index or key"),
        ([A, A], {"weights": [0, 1], "lead": 0}, ValueError, "weight above zero"),
        ([A.repeat(), A], {"lead": 0}, ValueError, "must be finite"),
        ([A.filter(bool), A], {"lead": 0}, ValueError, "filter makes this dataset a stream"),
    ],
)
def test_wrong_arguments_are_refused_when_it_is_built(inputs, options, error, words):
    with pytest.raises(error, match=words):
        Dataset.mix(inputs, **options)


def sources(kind):
    inputs = [Dataset.range(index * BIG, index * BIG + 5000).shuffle(seed=index) for index in range(3)]
    return [ds.filter(lambda x: True) for ds in inputs] if kind == "streams" else inputs


def state_after(dataset, steps):
    with iter(dataset) as batches:
        seen = list(itertools.islice(batches, steps))
        return seen, json.loads(json.dumps(batches.state_dict()))


@pytest.mark.parametrize("kind", ["indexed", "streams"])
def test_weights_change_at_a_resume_with_nothing_repeated_or_skipped(kind):
    def make(schedule):
        return Dataset.mix(sources(kind), [5, 3, 2], schedule=schedule).map(lambda x: x).batch(8).prefetch()

    seen, state = state_after(make({500: [1, 0, 0]}), 13)
    with iter(make({13 * 8: [0, 1, 3]})) as resumed:
        resumed.load_state_dict(state)
        later = np.concatenate(list(itertools.islice(resumed, 50)))
    assert Counter((later // BIG).tolist()) == {1: 100, 2: 300}
    everything = np.concatenate([*seen, later])
    for index, source in enumerate(sources("indexed")):
        mine = everything[everything // BIG == index].tolist()
        assert mine == values(source.take(len(mine)))


@pytest.mark.parametrize(
    ("after", "reached"),
    [
        (lambda ds: ds.batch(8).prefetch(), 24),
        (lambda ds: ds.skip(5).batch(2).batch(3), 23),
        (lambda ds: ds.shuffle(10, seed=0).batch(4), 20),
        (lambda ds: Dataset.zip(ds.batch(2), ds.enumerate().batch(7)), 21),
        (lambda ds: ds.take(50).shuffle(seed=0), 50),
    ],
)
@pytest.mark.filterwarnings("ignore:skip after a shuffle")
def test_only_the_entries_still_ahead_may_differ(after, reached):
    def make(schedule, weights=(1, 1, 1)):
        return after(Dataset.mix(sources("indexed"), weights, schedule={2: [1, 2, 3], **schedule}))

    seen, state = state_after(make({}), 3)
    iter(make({reached: [1, 0, 0]})).load_state_dict(state)
    assert values(make({reached: [1, 0, 0]}).take(3)) == values(seen)
    for other in (make({reached - 1: [1, 0, 0]}), make({2: [3, 2, 1]}), make({}, [1, 1, 2])):
        with pytest.raises(StateError, match=rf"weights differ before position {reached}.*schedule=\{{{reached}:"):
            iter(other).load_state_dict(state)


def test_behind_a_filter_the_state_says_how_far_the_mix_was_read():
    def make(schedule):
        return Dataset.mix(sources("indexed"), schedule=schedule).filter(lambda x: x % 2).batch(4)

    seen, state = state_after(make({}), 5)
    reached = state["schedules"][0][0]
    assert 20 <= reached < BIG
    with iter(make({reached: [0, 0, 1]})) as resumed:
        resumed.load_state_dict(state)
        assert values([*seen, *itertools.islice(resumed, 30)]) == values(make({reached: [0, 0, 1]}).take(35))
    with pytest.raises(StateError, match="weights differ"):
        iter(make({10: [0, 0, 1]})).load_state_dict(state)


def test_a_led_mix_works_out_an_epochs_start_once_for_all_its_inputs(monkeypatch):
    calls, after = [], Stretch.after
    monkeypatch.setattr(Stretch, "after", lambda stretch, count: calls.append(count) or after(stretch, count))
    assert len(values(Dataset.mix([Dataset.range(9)] * 50, lead=0).batch(100).at_epoch(3))) == 5
    assert calls == [3 * 450]


def test_inputs_of_different_dtypes_bring_a_warning():
    with pytest.warns(UserWarning, match="one structure and dtype.*batches differ"):
        Dataset.mix([Dataset.from_tensor_slices(np.ones(4, dtype)) for dtype in (np.uint8, np.float32)])
