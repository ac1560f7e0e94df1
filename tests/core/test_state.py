import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from states import edited, resumed, state_after
from support import stream, values, write_records

from plait import Dataset, StateError, TFRecordDataset

GOLDEN = Path(__file__).parent.parent / "golden" / "states-v1.json"


def odd(x):
    return x % 2


def records(folder):
    return [write_records(folder / f"part-{n}", [b"%d" % (10 * n + m) for m in range(6)]) for n in range(3)]


# Between them, these hold the saved form of every cursor that has one. Each takes a folder for its files.
GOLDEN_PIPELINES = {
    "indexed": lambda _: (
        Dataset.zip(Dataset.range(50).shuffle(), Dataset.range(7).shuffle(3, seed=5), lead=0).batch(2).prefetch()
    ),
    "mixture": lambda _: Dataset.mix(
        {"a": Dataset.range(9).shuffle(), "b": Dataset.range(10, 30).filter(odd)}, schedule={3: {"a": 1, "b": 2}}
    ).batch(2),
    "positions": lambda _: (
        Dataset.range(99).split([0.9, 0.1])[0].select(range(80)).shard(2, 1).sample(range(40)).enumerate()
    ),
    "streams": lambda _: (
        Dataset.zip(Dataset.range(3).filter(odd).concatenate(Dataset.range(9)).repeat(), Dataset.random())
        .skip(1)
        .take(30)
    ),
    "choices": lambda _: Dataset.sample_from_datasets([Dataset.range(1), Dataset.range(10, 40)], [9, 1]),
    "replay": lambda _: stream(range(40)).shuffle(8).scan(0, lambda total, x: (total + x, total)).unique(),
    "files": lambda folder: TFRecordDataset(Dataset.from_tensor_slices(list(map(str, records(folder))))).map(int),
    "interleave": lambda folder: Dataset.list_files(records(folder)).interleave(TFRecordDataset, 2, 2).map(int),
    "regrouping": lambda _: (
        Dataset.range(99).filter(odd).batch(4).unbatch().window(2, 3).flat_map(lambda w: w).batch(3).rebatch(2)
    ),
}


@pytest.mark.parametrize("name", GOLDEN_PIPELINES)
def test_states_of_version_1_still_load(name, tmp_path):
    golden = json.loads(GOLDEN.read_text())[name]
    dataset = GOLDEN_PIPELINES[name](tmp_path)
    found = {"rest": resumed(dataset, golden["state"], 6), "next epoch": values(itertools.islice(dataset, 6))}
    assert json.loads(json.dumps(found)) == {key: golden[key] for key in found}


def test_a_state_has_the_documented_form():
    dataset = Dataset.mix([Dataset.range(5).shuffle(seed=3), Dataset.counter()], [1, 2]).batch(4).at_epoch(2)
    assert state_after(dataset, 0) == edited(
        {
            "format": "plait.iterator",
            "version": 1,
            "epoch": 2,
            "mark": [0, 0, None],
            "ended": False,
            "seeds": [],
            "schedules": [[0, "00000000"]],
            "pipeline": [
                ["batch", {"batch size": 4, "drop_remainder": False}],
                ["mix", {"inputs": 2}],
                ["shuffle", {"buffer_size": None, "seed": "3"}],
                ["range", {"data length": 5, "start": 0, "step": 1}],
                ["counter", {"start": 0, "step": 1}],
            ],
        }
    )
    assert state_after(dataset, 3)["schedules"] == [[12, f"{zlib.crc32(b'0 1/3 2/3 '):08x}"]]


def test_a_state_at_step_a_billion_is_small_and_reads_only_what_comes_next():
    made = []

    def make():
        pairs = Dataset.product(Dataset.range(10**6), Dataset.range(10**6)).shuffle()
        singles = Dataset.from_tensor_slices(np.arange(10**5)).sample(np.ones(10**5)).enumerate()
        schedule = {10**6 * n: [n, 1000 - n] for n in range(1000)}
        mixed = Dataset.mix([pairs, singles], schedule=schedule).map(lambda a, b: made.append(a) or a + b)
        return Dataset.zip(mixed, Dataset.range(999).shuffle().repeat()).batch(32)

    original = make()
    first = state_after(original, 1)
    far = edited(first, mark=[0, 10**9, None])
    made.clear()
    with iter(make()) as batches:
        batches.load_state_dict(far)
        batch, later = next(batches), batches.state_dict()
    assert len(made) == 32
    assert values([batch]) == values([original.at_epoch(0)[10**9]])
    assert len(json.dumps(later)) < 2000
    assert resumed(make(), later, 1) == values([original.at_epoch(0)[10**9 + 1]])


def pipeline(size=20, seed=1, batch=4, held=0, parallel=None, depth=0):
    held = Dataset.range(size).shuffle(seed=seed).at_epoch(held)
    return Dataset.zip(held, Dataset.counter()).map(lambda a, b: a, parallel).batch(batch).prefetch(depth)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (pipeline(size=21), "range's data length is 20 there and 21 here"),
        (pipeline(seed=2), "shuffle's seed is 1 there and 2 here"),
        (pipeline(seed=None), "shuffle's seed is 1 there and omitted here"),
        (pipeline(batch=5), "batch's batch size is 4 there and 5 here"),
        (pipeline(held=1), "at_epoch's epoch is 0 there and 1 here"),
        (pipeline().take(3), "its operators are .*, batch, and these are .*, batch, take"),
    ],
)
def test_a_state_of_another_pipeline_says_what_differs(other, words):
    with pytest.raises(StateError, match=f"of another pipeline: {words}"):
        iter(other).load_state_dict(state_after(pipeline(), 2))


def test_workers_prefetch_an_outer_epoch_and_the_folder_may_differ(tmp_path):
    assert resumed(pipeline(parallel=3, depth=2).at_epoch(9), state_after(pipeline(), 2)) == values(pipeline())[2:]
    (tmp_path / "a").mkdir()
    records(tmp_path / "a")
    state = state_after(TFRecordDataset(tmp_path / "a"), 16)
    shutil.move(tmp_path / "a", tmp_path / "b")
    assert resumed(TFRecordDataset(tmp_path / "b"), state) == [b"24", b"25"]


def test_a_newer_format_says_so_whatever_else_has_changed():
    with pytest.raises(StateError, match=r"newer format, version 3.*Upgrade"):
        iter(pipeline()).load_state_dict({"format": "plait.iterator", "version": 3})


def test_any_damage_is_refused_and_leaves_the_iterator_as_it_was():
    state = state_after(pipeline(), 2)
    text, rng = json.dumps(state), random.Random(0)
    damaged = [None, [], text, {}, *({k: v for k, v in state.items() if k != key} for key in state)]
    for at in range(len(text)):
        try:
            changed = json.loads(text[:at] + rng.choice("0123456789az") + text[at + 1 :])
        except ValueError:
            continue
        if changed != state and changed.get("version") in (0, 1, 2, None):
            damaged.append(changed)
    assert len(damaged) > 100
    with iter(pipeline()) as batches:
        for bad in damaged:
            with pytest.raises(StateError, match="damaged"):
                batches.load_state_dict(bad)
        assert values(batches) == values(pipeline())


@pytest.mark.parametrize(
    "changes",
    [
        {"epoch": -1},
        {"epoch": 1.0},
        {"version": 0},
        {"seeds": [1, 2, 3]},
        {"mark": [0, -1, None]},
        {"mark": [0, 2**63, None]},
        {"mark": 3},
        {"mark": [1, 0, "x"]},
        {"mark": [1, 0, [0, 0, [[0, 0, None]]]]},
        {"schedules": []},
        {"schedules": [[[], "0"]]},
        {"pipeline": [1]},
    ],
)
def test_nonsense_under_a_right_checksum_is_refused(changes):
    dataset = Dataset.mix([Dataset.range(9).filter(odd), Dataset.range(3).shuffle()]).batch(2)
    with pytest.raises(StateError, match="damaged"):
        resumed(dataset, edited(state_after(dataset, 2), **changes), 1)


def test_a_stream_that_has_become_shorter_is_refused():
    with pytest.raises(StateError, match="ended after 3 of its 5 elements"):
        resumed(stream(range(3)), state_after(stream(range(9)), 5))


TRAINING = """
import json, os, sys
from plait import Dataset, TFRecordDataset

labelled = TFRecordDataset("part-*").map(int).shuffle().random_map(lambda x, rng: x + 100 * rng.integers(9), 2)
mixed = Dataset.mix([Dataset.range(7).shuffle(), Dataset.range(50, 99).shuffle()], [1, 2])
steps = Dataset.zip(labelled, mixed, lead=0).filter(lambda x, _: x % 10).batch(2).prefetch()
state = json.load(open("state.json")) if os.path.exists("state.json") else None


def save(batches):
    with open("state.tmp", "w") as file:
        json.dump(batches.state_dict(), file)
    os.replace("state.tmp", "state.json")


while (batches := iter(steps)).epoch < 3:
    if state:
        batches.load_state_dict(state)
    state = None
    save(batches)
    for batch in batches:
        print(batches.epoch, *batch, flush=True)
        save(batches)
        print("saved", flush=True)
        sys.stdin.readline()
"""


def train(folder, kill_after=None):
    """The batches that the script prints. It waits after each, with its prefetch thread working ahead."""
    seen = []
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    with subprocess.Popen(
        [sys.executable, "-c", TRAINING],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": paths},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as script:
        for line in script.stdout:
            if line != "saved\n":
                seen.append(line)
            elif len(seen) == kill_after:
                script.kill()
            else:
                print(file=script.stdin, flush=True)
    assert script.returncode == (0 if kill_after is None else -signal.SIGKILL)
    return seen


def test_a_script_that_is_killed_and_restarted_sees_the_batches_of_an_unbroken_run(tmp_path):
    broken, unbroken = tmp_path / "broken", tmp_path / "unbroken"
    broken.mkdir()
    records(broken)
    first = train(broken, kill_after=1)
    # The seeds were omitted, so the unbroken run starts at the start with those that the first one drew.
    shutil.copytree(broken, unbroken)
    start = edited(json.loads((broken / "state.json").read_text()), mark=[0, 0, None])
    (unbroken / "state.json").write_text(json.dumps(start))
    wanted = train(unbroken)
    assert len(set(wanted)) == 3 * 8
    assert first + train(broken, kill_after=10) + train(broken) == wanted


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (
            lambda odd: Dataset.mix([Dataset.range(3).shuffle(seed=0).repeat(2 - (n == odd)) for n in range(200)]),
            "repeat's count is 2 there and 1 here",
        ),
        (
            lambda odd: Dataset.mix([Dataset.range(3).take(2 - 3 * (n == odd)) for n in range(200)]),
            "its operators have take after range, where these have nothing",
        ),
        (
            lambda odd: Dataset.mix({f"set {n}" + "b" * (n == odd): Dataset.range(3) for n in range(200)}),
            "keys is 'set 70' as item 70 of 200 there and 'set 70b' as item 70 of 200 here",
        ),
    ],
)
def test_of_a_large_pipeline_only_the_difference_is_told(make, words):
    with pytest.raises(StateError, match=words) as caught:
        iter(make(70)).load_state_dict(iter(make(None)).state_dict())
    assert len(str(caught.value)) < 160
