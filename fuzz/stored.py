"""Fuzzes the readers of what plait stores: python fuzz/stored.py index|state|saved [LIBFUZZER FLAGS].

Mutation cannot guess a checksum, so each input is a list of edits to a sound original, which is then sealed again.
"""

import contextlib
import copy
import itertools
import json
import os
import shutil
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import atheris
import numpy as np

with atheris.instrument_imports(include=["plait"]):
    from plait import DataLossError, Dataset, StateError, TFRecordDataset
    from plait._core import state as states
    from plait._formats.saved import description
    from plait._storage import index_file
    from plait.io import TFRecordWriter

ODD_VALUES = [
    None,
    True,
    0,
    1,
    2,
    -1,
    7,
    2**31,
    2**63 - 1,
    2**63,
    2**64,
    1.5,
    "",
    "x",
    "../x",
    "<f4",
    "|O",
    "V0",
    [],
    {},
    [0],
    [[]],
    [0, 0, None],
]
Target = Callable[[atheris.FuzzedDataProvider], None]


def slots(tree: Any) -> list[tuple[Any, Any]]:
    """Each container in a JSON tree, with each of its keys."""
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    return [slot for key in keys for slot in [(tree, key), *slots(tree[key])]]


def edited(original: Any, data: atheris.FuzzedDataProvider) -> Any:
    tree = copy.deepcopy(original)
    for _ in range(data.ConsumeIntInRange(1, 3)):
        if not (places := slots(tree)):
            break
        (parent, key), (other, other_key) = data.PickValueInList(places), data.PickValueInList(places)
        choices = [data.PickValueInList(ODD_VALUES), other[other_key], [parent[key]], data.ConsumeUInt(1)]
        choice = data.ConsumeIntInRange(0, len(choices))
        if choice == len(choices):
            del parent[key]
        else:
            parent[key] = copy.deepcopy(choices[choice])
    return tree


def index(folder: Path) -> Target:
    """A damaged index is rebuilt. One that is sealed but wrong gives an error, or records that are in the file."""
    records = [b"r" * size for size in range(6)]
    with TFRecordWriter(folder / "data") as writer:
        for record in records:
            writer.write(record)
    len(TFRecordDataset(folder / "data"))
    (path,) = folder.rglob("*.index")
    original = path.read_bytes()

    def run(data: atheris.FuzzedDataProvider) -> None:
        sealed, stored = data.ConsumeBool(), np.frombuffer(original, np.uint8).copy()
        sound = index_file.decode(stored)
        for _ in range(data.ConsumeIntInRange(1, 4)):
            stored[data.ConsumeIntInRange(0, len(stored) - 1)] = data.ConsumeUInt(1)
        if sealed:
            index_file.store(
                str(path),
                sound._replace(offsets=sound.offsets[data.ConsumeIntInRange(0, 6) :], damaged=data.ConsumeBool()),
            )
        else:
            path.write_bytes(
                stored[data.ConsumeIntInRange(0, 1) * 8 : len(stored) - data.ConsumeUInt(1) // 200].tobytes()
            )
        try:
            found = list(TFRecordDataset(folder / "data").shuffle())
        except DataLossError:
            assert sealed
        else:
            assert set(found) <= set(records) if sealed else sorted(found) == records

    return run


def state(folder: Path) -> Target:
    """A state is refused with a StateError, or it loads."""
    numbers = Dataset.from_generator(lambda: range(30))
    odd = Dataset.range(40).shuffle().filter(lambda x: x % 2)
    pipelines = [
        Dataset.zip(Dataset.range(50).shuffle(), Dataset.range(7), lead=0).repeat().batch(2),
        Dataset.mix([Dataset.range(5), Dataset.range(9)], [1, 2], schedule={3: [2, 1], 50: [1, 1]}),
        Dataset.zip(odd, numbers.shuffle(4)).skip(1).repeat(2).batch(2).take(9),
        Dataset.range(9).interleave(lambda n: Dataset.range(n + 2), 3, 2).concatenate(odd),
        Dataset.product(numbers.take(3), odd).batch(3).unbatch().enumerate(),
        Dataset.sample_from_datasets([odd, numbers]),
        Dataset.mix([odd, numbers]).take(20).window(2).flat_map(lambda window: window),
    ]
    originals = []
    for pipeline in pipelines:
        elements = iter(pipeline)
        list(itertools.islice(elements, 7))
        originals.append((pipeline, elements.state_dict()))

    def run(data: atheris.FuzzedDataProvider) -> None:
        pipeline, original = data.PickValueInList(originals)
        changed = (
            edited(original, data)
            if data.ConsumeBool()
            else {**original, **edited({"mark": original["mark"], "": 0}, data)}
        )
        changed["checksum"] = states._checksum(changed)
        with contextlib.suppress(StateError), iter(pipeline) as elements:
            elements.load_state_dict(changed)
            # A place very far into an endless stream is valid, and takes as long to reach as it says.
            if pipeline._node.indexed or all(
                not isinstance(at[key], int) or at[key] < 1000 for at, key in slots(changed["mark"])
            ):
                list(itertools.islice(elements, 3))

    return run


def saved(folder: Path) -> Target:
    """A description is refused with a clear error, or it loads."""
    copied = shutil.copytree(Path(__file__).parent.parent / "tests/golden/saved-v1", folder / "saved")
    path = copied / description.NAME
    original = json.loads(path.read_bytes())
    del original["checksum"]

    def run(data: atheris.FuzzedDataProvider) -> None:
        text = description.sealed(edited(original, data))
        cut = data.ConsumeIntInRange(0, 8 * len(text))
        path.write_bytes(text if not 0 < cut < len(text) else text[:cut] + data.ConsumeBytes(8) + text[cut + 1 :])
        with contextlib.suppress(DataLossError, ValueError, FileNotFoundError):
            loaded = Dataset.load(copied)
            loaded.element_spec, list(loaded)

    return run


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    scratch = Path("build/fuzz", sys.argv[1]).absolute()  # libFuzzer exits without running clean-ups
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    os.environ["PLAIT_CACHE_DIR"] = str(scratch / "cache")
    target = {"index": index, "state": state, "saved": saved}[sys.argv[1]](scratch)
    flags = ["-max_len=64", "-len_control=0", "-timeout=60", f"-artifact_prefix={scratch}/", *sys.argv[2:]]
    atheris.Setup([sys.argv[0], *flags], lambda data: target(atheris.FuzzedDataProvider(data)))
    atheris.Fuzz()
