"""A run that gains inputs and changes its batch size as it resumes. PLAIT_CHANGES sets the number of trials."""

import itertools
import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
from states import edited, resumed, state_after
from support import stream, values, write_records

from plait import Dataset, StateError, TFRecordDataset

pytestmark = pytest.mark.filterwarnings("ignore:After .*every rank computes", "ignore:skip after a shuffle")
GOLDEN = Path(__file__).parents[1] / "golden" / "states-v2.json"
SIZE = 1500


def everything(_):
    return True


def rows_of(batches):
    return [row for batch in values(batches) for row in batch]


def changed(dataset, state):
    elements = iter(dataset)
    elements.load_state_dict(json.loads(json.dumps(state)), allow_changes=True)
    return elements


def mixture(inputs, *joins):
    """Each of the last inputs comes in at its position, with a larger weight than those before it."""

    def weights(count):
        return {key: (at + 1) * (at < count) for at, key in enumerate(inputs)}

    first = len(inputs) - len(joins)
    return Dataset.mix(inputs, weights(first), schedule={at: weights(first + n + 1) for n, at in enumerate(joins)})


def numbers(count, size=7):
    return {key: Dataset.range(100 * at, 100 * at + size).shuffle(seed=at) for at, key in enumerate("abcde"[:count])}


CORPORA = {
    "indexed": lambda ds, seed: ds.shuffle(seed=seed),
    "read ahead": lambda ds, seed: ds.shuffle(seed=seed).prefetch(),
    "filtered": lambda ds, seed: ds.shuffle(seed=seed).filter(everything),
    "buffered": lambda ds, seed: ds.filter(everything).shuffle(3, seed=seed),
    "generated": lambda ds, seed: stream(values(ds.batch(SIZE))[0]),
}
# None looks at values, so each does the same with the positions of any mixture.
AFTER_MIX = {
    "nothing": lambda ds, seed: ds,
    "take": lambda ds, seed: ds.map(int).skip(3).take(900),
    "shuffle": lambda ds, seed: ds.shuffle(4, seed=seed),
    "drawn filter": lambda ds, seed: ds.random_map(lambda x, rng: x if rng.random() < 0.6 else -1, seed=seed).filter(
        lambda x: x >= 0
    ),
    "drawn copies": lambda ds, seed: ds.random_map(lambda x, rng: np.full(rng.integers(1, 4), x), seed=seed).unbatch(),
    "drawn turns": lambda ds, seed: Dataset.sample_from_datasets([ds, Dataset.counter(-1, -1)], seed=seed),
    "inner seeds": lambda ds, seed: ds.batch(3).flat_map(
        lambda rows: Dataset.from_tensor_slices(rows).shuffle(seed=seed)
    ),
}


@pytest.mark.parametrize("trial", range(int(os.environ.get("PLAIT_CHANGES", 28))))
def test_a_run_that_keeps_changing_repeats_and_skips_nothing(trial):
    rng = random.Random(trial)
    after = list(AFTER_MIX)[trial % len(AFTER_MIX)]
    ranks = rng.choice([1, 1, 2])
    seed, epoch = 5 if ranks > 1 else None, rng.choice([0, 3])
    kinds = [rng.choice(list(CORPORA)) for _ in range(rng.randint(1, 2))]
    joins, size, mapped = [], rng.randint(2, 5), rng.randrange(3)

    def make():
        ranges = [Dataset.range(at * SIZE, (at + 1) * SIZE) for at in range(len(kinds))]
        mixed = mixture({f"set {at}": CORPORA[kind](ranges[at], seed) for at, kind in enumerate(kinds)}, *joins)
        rows = AFTER_MIX[after](mixed, seed)
        batches = rows.prefetch(rng.choice([0, 0, 2])).batch(size)
        for _ in range(mapped):
            batches = batches.prefetch(rng.choice([0, 1])).map(np.copy)
        parts = [batches.distribute(ranks, rank) for rank in range(ranks)] if ranks > 1 else [batches]
        return mixed, rows, [part.prefetch(rng.choice([0, 3])).at_epoch(epoch) for part in parts]

    first_mix, first_rows, parts = mixed, _, _ = make()
    state, seen = state_after(parts[0], 0), []
    for _ in range(5):
        steps = rng.choice([0, 1, 4, 11])
        with changed(parts[0], state) as leader:
            shares = [values(itertools.islice(leader, steps))]
            later = json.loads(json.dumps(leader.state_dict()))
        for part in parts[1:]:
            with changed(part, state) as follower:
                shares.append(values(itertools.islice(follower, steps)))
        batches = [list(itertools.chain(*step)) for step in zip(*shares, strict=True)]
        assert [len(batch) for batch in batches] == [size] * steps
        seen, state = [*seen, *itertools.chain(*batches)], later
        # A state of the changed run needs no leave to load.
        assert resumed(make()[2][0], state, 2) == resumed(parts[0], state, 2)
        size = rng.choice([size, rng.randint(2, 9)])
        reached = (state["schedules"] or state.get("reached") or [[0, 0]])[0]
        reached = reached[0] if state["schedules"] else reached[1] or len(seen) + 6
        # If the drawn turns have not read the mixture since the resume, its position is unknown, and none lies ahead.
        if rng.random() < 0.6 and reached < 2**63 - 1:
            indexed = after == "shuffle" and set(kinds) <= {"indexed", "read ahead"}
            kinds.append(rng.choice(list(CORPORA)[: 2 if indexed else None]))
            joins.append(max(reached, joins[-1] + 1 if joins else 0))
        mixed, _, parts = make()
    changed(parts[0], state).close()

    # Loading has given the last mixture the omitted seeds.
    before, now = (values(ds.at_epoch(epoch).take(3 * len(seen) + 20)) for ds in (first_mix, mixed))
    in_its_place = dict(zip(before, now, strict=True))
    assert seen == [in_its_place[x] if x >= 0 else x for x in values(first_rows.at_epoch(epoch).take(len(seen)))]


@pytest.mark.parametrize("first", [1, 2, 3, 4])
def test_each_input_carries_on_through_its_own_epochs(first):
    state, seen = state_after(mixture(numbers(first)).batch(4), 0), []
    for joins, size in [((), 4), ((40,), 6), ((40,), 3)]:
        with changed(mixture(numbers(first + len(joins)), *joins).batch(size), state) as batches:
            seen += rows_of(itertools.islice(batches, 10))
            state = batches.state_dict()
    for at, source in enumerate(numbers(first + 1).values()):
        own = [x for x in seen if x // 100 == at]
        assert len(own) > 7 and own == values(source.repeat().at_epoch(0).take(len(own)))


@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize("kind", ["indexed", "files", "filtered", "generated"])
def test_a_finite_epoch_ends_in_the_new_size_and_the_next_starts_in_it(kind, drop, tmp_path):
    write_records(tmp_path / "a", [b"%d" % n for n in range(23)])

    def make(size):
        rows = TFRecordDataset(tmp_path / "a").map(int) if kind == "files" else CORPORA[kind](Dataset.range(23), 1)
        return rows.batch(size, drop).prefetch()

    def cut(rows, size):
        return [rows[at : at + size] for at in range(0, len(rows) - (size - 1) * drop, size)]

    whole, following = (rows_of(make(1).at_epoch(epoch)) for epoch in range(2))
    for steps, size in itertools.product(range(6 - drop), [2, 9]):
        dataset = make(size)
        with changed(dataset, state_after(make(5), steps)) as batches:
            states, rest = [batches.state_dict()], []
            for batch in batches:
                rest.append(batch.tolist())
                states.append(batches.state_dict())
            assert values(changed(make(1), batches.state_dict())) == []
        assert rest == cut(whole[5 * steps :], size)
        assert values(dataset) == cut(following, size)
        assert all(resumed(make(size), state) == rest[at:] for at, state in list(enumerate(states))[-3:])


def test_a_padded_batch_may_change_too():
    def make(size):
        return Dataset.range(1, 7).map(lambda n: np.full(n // 2 + 1, n)).padded_batch(size)

    assert values(changed(make(2), state_after(make(3), 1))) == [[[4] * 3, [5] * 3], [[6] * 4]]


def test_a_batch_that_failed_is_tried_again_in_the_new_size():
    def make(size, bad):
        return Dataset.range(9).map(lambda x: x if x != bad else 1 // 0).batch(size)

    with iter(make(3, 4)) as batches:
        next(batches)
        with pytest.raises(ZeroDivisionError):
            next(batches)
        assert values(changed(make(4, None), batches.state_dict())) == [[3, 4, 5, 6], [7, 8]]


@pytest.mark.parametrize("size", [8, 5])
@pytest.mark.parametrize("first", [1, 2])
def test_an_indexed_run_that_gains_a_stream_does_not_replay(first, size):
    made = []

    def make(inputs, size, *joins):
        return mixture(inputs, *joins).map(lambda x: made.append(x) or x).batch(size).map(np.copy)

    far = edited(state_after(make(numbers(first), 8), 1), mark=[0, 10**9, None])
    made.clear()
    with changed(make({**numbers(first), "new": stream([-1, -2])}, size, 8 * 10**9), far) as batches:
        assert [x for x in next(batches).tolist() if x < 0][:2] == [-1, -2]
    assert len(made) == size


def draw(x, rng):
    return rng.integers(10**9)


@pytest.mark.parametrize("processes", [False, True])
def test_draws_go_on_as_they_began_until_the_epoch_ends(processes):
    def make(count, *joins, processes=False):
        mixed = mixture(numbers(count), *joins).shuffle(2, seed=0).shard(2, 1)
        return mixed.random_map(draw, 1, seed=0, processes=processes).take(12).batch(count)

    dataset = make(3, 8, processes=processes)
    assert rows_of(changed(dataset, state_after(make(2), 2))) == rows_of(make(2))[4:]
    assert rows_of(dataset) == rows_of(make(3, 8).at_epoch(1)) != rows_of(make(2).at_epoch(1))


def test_a_mix_inside_another_may_grow_with_it():
    def make(count, *joins):
        return mixture(
            {"inner": mixture(numbers(count), *joins), **dict(list(numbers(5).items())[3 : 2 + count])}, *joins
        )

    assert (
        values(itertools.islice(changed(make(3, 20), state_after(make(2), 20)), 40))
        == values(make(3, 20).take(60))[20:]
    )


def two(**options):
    return Dataset.mix(numbers(2), **options)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (two(), mixture(numbers(3), 9), "mix's weights differ before position 2"),
        (two(), Dataset.mix(numbers(3)), r"gained 'c', with a weight before position 2.*schedule=\{2: "),
        (mixture(numbers(1)), mixture(numbers(2), 1), "gained 'b', with a weight before position 2"),
        (mixture(numbers(3)), mixture(numbers(2)), r"mix's keys is \['a', 'b', 'c'\] there"),
        (two(), Dataset.mix({"z": Dataset.range(3), **numbers(2)}, {"z": 0, "a": 1, "b": 1}), "keys is.*at the end"),
        (Dataset.mix([Dataset.range(3)] * 2), Dataset.mix([Dataset.range(3)] * 3, [1, 1, 0]), "is 2 there.*a dict"),
        (two(lead="a"), Dataset.mix(numbers(3), {"a": 1, "b": 1, "c": 0}, lead="a"), "with no lead"),
        (mixture(numbers(2)), mixture(numbers(3, size=8), 9), "data length is 7 there and 8 here"),
        (two().batch(2), two().batch(3, True), "drop_remainder is False there"),
        (two().batch(2).batch(3), two().batch(3).batch(2), "batch size is 2 there and 3 here.*outermost"),
        (two().batch(2).take(5), two().batch(3).take(5), "only map, prefetch or distribute"),
        (*(two().batch(n).random_map(draw, seed=0) for n in (2, 3)), "only map, prefetch or distribute"),
        (*(two().batch(n).scan(0, lambda *pair: pair) for n in (2, 3)), "only map, prefetch or distribute"),
        (*(Dataset.zip(two().batch(n), two().batch(2)) for n in (2, 3)), "batch size is 2 there and 3 here"),
        (*(two().batch(2).rebatch([1, n]) for n in (2, 3)), "rebatch's batch size"),
        (
            mixture(numbers(2)).shuffle(4),
            mixture({**numbers(2), "c": stream([1])}, 9).shuffle(4),
            "a stream, which would give the shuffle after it another order",
        ),
        (*(ds.take(5).at_epoch(0).cache() for ds in (mixture(numbers(2)), mixture(numbers(3), 9))), "the cache after"),
    ],
)
def test_any_other_change_is_refused_with_its_reason(old, new, words):
    state = state_after(old, 2)
    with pytest.raises(StateError, match=words):
        changed(new, state)
    with pytest.raises(StateError) as caught:
        iter(new).load_state_dict(state)
    assert "allow_changes" not in str(caught.value)


@pytest.mark.parametrize("first", [1, 2])
def test_a_change_needs_leave_and_a_refusal_leaves_the_iterator_as_it_was(first):
    state, dataset = state_after(mixture(numbers(first)).batch(2), 3), mixture(numbers(3), *[9] * (3 - first)).batch(4)
    with iter(dataset) as batches:
        with pytest.raises(StateError, match=r"gained .*'c', and batch's batch size is 2 there.*allow_changes=True"):
            batches.load_state_dict(state)
        assert values([next(batches)]) == values(dataset.at_epoch(0).take(1))


def test_a_state_of_one_key_that_does_not_say_how_far_it_was_read_cannot_grow():
    state = state_after(mixture(numbers(1)).filter(everything), 3)
    del state["reached"]
    state = edited(state, version=1)
    assert resumed(mixture(numbers(1)).filter(everything), state, 1)
    with pytest.raises(StateError, match="cannot tell how far"):
        changed(mixture(numbers(2), 10**6).filter(everything), state)


def test_leave_that_is_not_needed_changes_no_state():
    for make in (lambda: two().batch(2), lambda: mixture(numbers(1)).batch(2)):
        state = state_after(make(), 3)
        assert changed(make(), state).state_dict() == state and state["version"] == 1


def golden_run(count, size):
    inputs = {"a": Dataset.range(9).shuffle().filter(everything), "b": Dataset.range(10, 15).shuffle()}
    mixed = mixture(dict(list(inputs.items())[:count]), *[20] * (count - 1))
    return mixed.random_map(lambda x, rng: x + 100 * (rng.bit_generator.random_raw() % 9)).batch(size).map(np.copy)


GOLDEN_PIPELINES = {
    "just changed": lambda: golden_run(2, 5),
    "changed": lambda: golden_run(2, 5),
    "one key": lambda: mixture(numbers(1)).filter(everything),
    "buffer": lambda: Dataset.range(99).filter(everything).shuffle(4).repeat(),
    "empty buffer": lambda: Dataset.range(9).filter(everything).shuffle(4).repeat(),
}


@pytest.mark.parametrize("name", GOLDEN_PIPELINES)
def test_states_of_version_2_still_load(name):
    golden, dataset = json.loads(GOLDEN.read_text())[name], GOLDEN_PIPELINES[name]()
    assert golden["state"]["version"] == 2
    assert resumed(dataset, golden["state"], 6) == golden["rest"]
    assert values(itertools.islice(dataset, 6)) == golden["next epoch"]


@pytest.mark.parametrize(
    "changes",
    [
        {"first row": -1},
        {"first row": "1"},
        {"grown": [[0, 1]]},
        {"grown": [[3, 2]]},
        {"grown": [[99, 1]]},
        {"grown": 3},
        {"reached": [[3, None]]},
    ],
)
def test_nonsense_about_changes_is_refused(changes):
    state = json.loads(GOLDEN.read_text())["changed"]["state"]
    with pytest.raises(StateError, match="damaged"):
        resumed(golden_run(2, 5), edited(state, **changes), 1)
