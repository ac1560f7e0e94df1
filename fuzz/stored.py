"""Fuzzes the readers that are in Python: python fuzz/stored.py index|steps|state|saved|tfds|tar|idx [LIBFUZZER FLAGS].

Mutation cannot guess a checksum, so each input is a list of edits to a sound original, which is then sealed again.
The originals of other projects' formats are in seeds.py.
"""

import contextlib
import copy
import gc
import io
import itertools
import json
import os
import shutil
import sys
import types
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import atheris
import numpy as np

with atheris.instrument_imports(include=["plait"]):
    import seeds

    import plait._ops.sources.record_steps
    import plait._ops.sources.tfds  # noqa: F401
    from plait import DataLossError, Dataset, ParseError, StateError, TFDSDataset, TFRecordDataset
    from plait._core import state as states
    from plait._formats.saved import description
    from plait._formats.tar import shards
    from plait._formats.tokens import files as token_files
    from plait._storage import array_file, index_file
    from plait.io import FixedLenFeature, TFRecordWriter, VarLenFeature, serialize_example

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


def steps(folder: Path) -> Target:
    """A damaged step index is rebuilt. One that is sealed but wrong may also give an error, or other steps."""
    with TFRecordWriter(folder / "data") as writer:
        for count in (3, 0, 2):
            writer.write(serialize_example({"id": count, "word": [b"w" * n for n in range(count)], "n": range(count)}))
    spec = {"id": FixedLenFeature((), np.int64), "word": VarLenFeature(bytes), "n": VarLenFeature(np.int64)}

    def read() -> str:
        return repr(list(TFRecordDataset(folder / "data").parse(spec).unroll({"word": [-1, 0], "n": 0})))

    wanted = read()
    ((path, sound),) = ((path, found) for path in folder.rglob("*.index") if (found := array_file.load(str(path))))
    original = path.read_bytes()

    def run(data: atheris.FuzzedDataProvider) -> None:
        if sealed := data.ConsumeBool():
            arrays = [array.copy() for array in sound.arrays]
            for _ in range(data.ConsumeIntInRange(1, 3)):
                array = arrays[at := data.ConsumeIntInRange(0, len(arrays) - 1)]
                stored = array.reshape(-1).view(np.uint8)
                stored[:] = scribbled(stored.tobytes(), data, range(len(stored)))
                arrays[at] = data.PickValueInList([array, array, array, array[::-1].copy(), array.astype("i4")])
            arrays[at] = arrays[at][data.ConsumeUInt(1) // 250 :]
            array_file.store(str(path), sound._replace(arrays=arrays[data.ConsumeUInt(1) // 250 :]))
        else:
            path.write_bytes(perhaps_cut(scribbled(original, data, range(len(original))), data))
        try:
            assert read() == wanted or sealed
        except (DataLossError, ParseError):
            assert sealed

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

    def grown(count: int, size: int) -> Dataset[Any]:
        inputs = dict(zip("abc"[:count], [odd, Dataset.range(9).shuffle(), numbers], strict=False))
        mixed = Dataset.mix(inputs, {key: int(key == "a") for key in inputs}, schedule={90: dict.fromkeys(inputs, 1)})
        return mixed.shuffle(3).batch(size).map(np.negative)

    alone = Dataset.mix({"a": Dataset.range(9)}).filter(lambda x: x % 2)
    originals = []
    for pipeline in [*pipelines, odd.repeat().shuffle(2).batch(3), alone]:
        elements = iter(pipeline)
        list(itertools.islice(elements, 7))
        originals.append((pipeline, elements.state_dict()))
    # Each of these is given the state of the one before it, and its own.
    for count in (1, 2, 3):
        elements = iter(pipeline := grown(count, count + 1))
        if count > 1:
            originals.append((pipeline, before := originals[-1][1]))
            elements.load_state_dict(before, allow_changes=True)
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
            elements.load_state_dict(changed, allow_changes=data.ConsumeBool())
            # A place very far into an endless stream is valid, and takes as long to reach as it says.
            if pipeline._node.indexed or all(
                not isinstance(at[key], int) or at[key] < 1000
                for at, key in slots([changed["mark"], changed.get("first row"), changed["pipeline"][:2]])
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


def scribbled(original: bytes, data: atheris.FuzzedDataProvider, places: Sequence[int]) -> bytearray:
    """With a few bytes overwritten from each of some of these places."""
    changed = bytearray(original)
    for _ in range(data.ConsumeIntInRange(0, 4)):
        at = places[data.ConsumeIntInRange(0, len(places) - 1)]
        new = data.ConsumeBytes(data.ConsumeIntInRange(1, 12))[: len(original) - at]
        changed[at : at + len(new)] = new
    return changed


def perhaps_cut(whole: bytes | bytearray, data: atheris.FuzzedDataProvider) -> bytes:
    return bytes(whole[: len(whole) - data.ConsumeIntInRange(0, len(whole))] if data.ConsumeUInt(1) > 220 else whole)


def tfds(folder: Path) -> Target:
    """A folder is refused with an error that names a file in it or the split, or it gives as many as its length."""
    forms, info, example = seeds.tfds_folder()
    for shard in range(2):
        with TFRecordWriter(folder / f"toy-train.tfrecord-{shard:05}-of-00002") as writer:
            writer.write(example)

    def run(data: atheris.FuzzedDataProvider) -> None:
        files = {"features.json": data.PickValueInList(forms), "dataset_info.json": info}
        chosen = data.PickValueInList([*files, "features.json", "split"])
        for name, original in files.items():
            text = json.dumps(edited(original, data) if name == chosen else original).encode()
            if name == chosen and data.ConsumeUInt(1) > 220:
                text = perhaps_cut(scribbled(text, data, range(len(text))), data)
            (folder / name).write_bytes(text)
        split = scribbled(b"train[-100%:50%]+train[1shard]", data, range(30)) if chosen == "split" else b"train"
        try:
            dataset = TFDSDataset(folder, split.decode("latin-1"))
        except (DataLossError, ValueError, FileNotFoundError) as error:
            if str(folder) not in str(error) and not str(error).startswith("The split "):
                raise
            return
        with contextlib.suppress(DataLossError, ParseError):
            assert dataset.element_spec
            assert len(list(dataset)) == len(dataset)

    return run


def tar(folder: Path) -> Target:
    """A shard is refused with an error that names it, or all its members lie inside it."""
    originals = [
        (whole, [at for at in range(0, len(whole), 512) if whole[at + 257 : at + 262] == b"ustar"])
        for whole in seeds.tars()
    ]

    def run(data: atheris.FuzzedDataProvider) -> None:
        (original, headers), skip = data.PickValueInList(originals), data.ConsumeBool()
        # Names, sizes and kinds are at the start of a header, and the text of an extension follows it.
        fields = [*range(8), *range(124, 136), 156, 257, 345, *range(512, 544)]
        changed = scribbled(original, data, [header + at for header in headers for at in fields])
        for at in headers if data.ConsumeUInt(1) < 220 else ():
            changed[at + 148 : at + 156] = b" " * 8
            changed[at + 148 : at + 155] = b"%06o\0" % sum(changed[at : at + 512])
        whole = perhaps_cut(changed, data)
        try:
            stored = shards.index("shard.tar", lambda at, count: whole[at : at + count], len(whole), skip)
        except (DataLossError, ValueError) as error:
            if "shard.tar" not in str(error):
                raise
            return
        starts, ends, members = stored.arrays[:3]
        for begin, end in ((starts, ends), members.T):
            assert ((begin <= end) & (end <= len(whole))).all()

    return run


def idx(folder: Path) -> Target:
    """An .idx or .npy file is refused with an error that names it, or what it describes is in order and whole."""
    originals = list(seeds.token_files())

    def run(data: atheris.FuzzedDataProvider) -> None:
        name, original = data.PickValueInList(originals)
        whole = perhaps_cut(scribbled(original, data, range(len(original))), data)
        try:
            if name.endswith(".idx"):
                dtype, bounds = token_files.megatron(name, io.BytesIO(whole), len(whole), lambda _: None)
                assert bounds[0] == 0
                assert (bounds[:-1] <= bounds[1:]).all()
                assert not (bounds % dtype.itemsize).any()
            else:
                dtype, start, end = token_files.ids_in(name, whole, len(whole), None, None)
                assert 0 < start <= end == len(whole)
                assert not (end - start) % dtype.itemsize
        except (DataLossError, ValueError) as error:
            if name not in str(error):
                raise

    return run


def instrument() -> None:
    """An editable install has a loader of its own, which passes atheris's import hook by."""
    for found in gc.get_objects():
        if isinstance(found, types.FunctionType) and found.__globals__.get("__name__", "").startswith("plait."):
            atheris.instrument_func(found)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    scratch = Path("build/fuzz", sys.argv[1]).absolute()  # libFuzzer exits without running clean-ups
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    os.environ["PLAIT_CACHE_DIR"] = str(scratch / "cache")
    target = {each.__name__: each for each in (index, steps, state, saved, tfds, tar, idx)}[sys.argv[1]](scratch)
    flags = ["-max_len=64", "-len_control=0", "-timeout=60", f"-artifact_prefix={scratch}/", *sys.argv[2:]]
    instrument()
    atheris.Setup([sys.argv[0], *flags], lambda data: target(atheris.FuzzedDataProvider(data)))
    atheris.Fuzz()
