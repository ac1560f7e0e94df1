"""`TokenDataset`, against NumPy."""

import json
import pickle
import struct

import numpy as np
import pytest
from support import values

from plait import DataLossError, Dataset, TokenDataset
from plait.testing import check_resume

CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "uint16": 8}


def write_megatron(prefix, sequences, documents, dtype="uint16"):
    lengths = np.array(list(map(len, sequences)), "<i4")
    pointers = (lengths.cumsum() - lengths).astype("<i8") * np.dtype(dtype).itemsize
    head = struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, CODES[dtype], len(sequences), len(documents))
    prefix.with_suffix(".idx").write_bytes(b"".join([head, lengths, pointers, np.array(documents, "<i8")]))
    np.concatenate(sequences).astype(dtype).tofile(prefix.with_suffix(".bin"))
    return prefix


def windows(ids, length, overlap):
    return [ids[at : at + length].tolist() for at in range(0, len(ids) - length + 1, length - overlap)]


@pytest.mark.parametrize("ending", ["", ".bin", ".idx", ".*"])
def test_the_real_megatron_pair(real, ending):
    prefix = real / "formats/megatron/ag_news_prompt_inputs_document"
    index, ids = prefix.with_suffix(".idx").read_bytes(), np.fromfile(prefix.with_suffix(".bin"), np.uint16)
    count, documents = struct.unpack_from("<QQ", index, 18)
    starts = np.append(np.frombuffer(index, "<i8", count, 34 + 4 * count) // 2, len(ids))
    wanted = np.split(ids, starts[np.frombuffer(index, "<i8", documents, 34 + 12 * count)][1:-1])
    ds = TokenDataset(f"{prefix}{ending}")
    assert values(ds) == values(wanted) == values(ds[at] for at in range(len(ds)))
    assert values(TokenDataset(f"{prefix}{ending}", 33, overlap=1)) == windows(ids, 33, 1)


@pytest.mark.parametrize("dtype", [*CODES, "uint32"])
@pytest.mark.parametrize("kind", ["npy", "bin"])
def test_windows_of_random_files(tmp_path, dtype, kind):
    rng, limits = np.random.default_rng(len(dtype)), np.iinfo(dtype)
    high = limits.max if dtype != "uint32" else 2**31 - 1
    files = [rng.integers(limits.min, high, size, dtype, endpoint=True) for size in (700, 0, 5, 171)]
    for number, ids in enumerate(files):
        np.save(tmp_path / f"{number}.npy", ids) if kind == "npy" else ids.tofile(tmp_path / f"{number}.bin")
    for length, overlap in [(1, 0), (5, 0), (5, 4), (67, 1), (257, 240)]:
        ds = TokenDataset(tmp_path, length, overlap=overlap, dtype=dtype if kind == "bin" else None)
        wanted = [row for ids in files for row in windows(ids, length, overlap)]
        assert values(ds) == wanted
        order = values(Dataset.range(len(wanted)).shuffle(seed=0))
        batch = next(iter(ds.shuffle(seed=0).batch(len(wanted))))
        assert batch.tolist() == [wanted[at] for at in order]
        assert batch.dtype == ds.element_spec.dtype == (np.int64 if dtype == "int64" else np.int32)


def test_an_id_too_large_for_int32_is_an_error(tmp_path):
    np.uint32([1, 2, 3, 2**31]).tofile(tmp_path / "0.bin")
    with pytest.raises(ValueError, match=r"0\.bin, row 1"):
        list(TokenDataset(tmp_path, 2, dtype=np.uint32))


def test_documents_follow_the_document_index(tmp_path):
    prefix = write_megatron(tmp_path / "a", [[1, 2], [3], [4, 5, 6]], [0, 2, 2, 3])
    assert values(TokenDataset(prefix)) == [[1, 2, 3], [], [4, 5, 6]]
    assert TokenDataset(prefix).padded_batch(3)[0].tolist() == [[1, 2, 3], [0, 0, 0], [4, 5, 6]]


def test_documents_are_cut_after_eos(tmp_path):
    np.save(tmp_path / "0.npy", np.uint16([9, 1, 2, 9, 3]))
    np.save(tmp_path / "1.npy", np.int32([4, 9]))
    assert values(TokenDataset(tmp_path, eos=9)) == [[9], [1, 2, 9], [3], [4, 9]]
    assert values(TokenDataset(tmp_path, eos=2)) == [[9, 1, 2], [9, 3], [4, 9]]


def test_explain_counts_the_tails(tmp_path):
    np.save(tmp_path / "0.npy", np.arange(11))
    ds = TokenDataset(tmp_path, 4)
    assert len(ds) == 2
    assert "3 tokens" in str(ds.explain())


def test_a_file_past_four_gigabytes(tmp_path):
    with (tmp_path / "0.bin").open("wb") as file:
        file.seek(2**32 + 8)
        file.write(np.uint16([1, 2, 3, 4]))
    ds = TokenDataset(tmp_path, 4, dtype=np.uint16)
    assert (len(ds), ds[len(ds) - 1].tolist()) == (2**29 + 2, [1, 2, 3, 4])


def test_the_state_of_thousands_of_files_is_small(tmp_path):
    for number in range(2000):
        np.full(4, number, np.uint16).tofile(tmp_path / f"{number:04}.bin")
    with iter(TokenDataset(tmp_path, 4, dtype=np.uint16).shuffle(seed=0).batch(2000)) as batches:
        assert sorted(next(batches)[:, 0]) == list(range(2000))
        assert len(json.dumps(batches.state_dict())) < 2000


def test_resumes_and_pickles(tmp_path):
    prefix = write_megatron(tmp_path / "a", [np.arange(n, 2 * n) for n in range(1, 9)], range(9))
    check_resume(lambda: TokenDataset(prefix, 3, overlap=1).shuffle(seed=0).batch(2).prefetch())
    check_resume(lambda: TokenDataset(prefix).shuffle(seed=0).padded_batch(2))
    assert len(ds := TokenDataset(prefix)) == 8
    assert values(pickle.loads(pickle.dumps(ds))) == values(ds)


def test_a_dtype_is_never_guessed_or_overruled(tmp_path):
    np.arange(8, dtype=np.uint16).tofile(tmp_path / "raw.bin")
    with pytest.raises(ValueError, match=r"raw\.bin.*dtype="):
        len(TokenDataset(tmp_path / "raw.bin", 2))
    with pytest.raises(ValueError, match=r"a\.bin says that it holds uint16"):
        len(TokenDataset(write_megatron(tmp_path / "a", [[1, 2]], [0, 1]), 1, dtype=np.int32))


@pytest.mark.parametrize("array", [np.zeros(4), np.array([{}]), np.zeros(4, ">i4"), np.zeros((2, 2), int, order="F")])
def test_arrays_that_are_not_ids_in_order_are_refused(tmp_path, array):
    np.save(tmp_path / "0.npy", array)
    with pytest.raises(ValueError, match=r"0\.npy"):
        len(TokenDataset(tmp_path, 2))


@pytest.mark.parametrize(("offset", "value"), [(34, 2**30), (38, 9), (50, 4096), (66, 7), (18, 2**31 - 1)])
def test_an_index_that_points_outside_its_data(tmp_path, offset, value):
    index = write_megatron(tmp_path / "a", [[1, 2], [3]], [0, 1, 2]).with_suffix(".idx")
    struct.pack_into("<i", data := bytearray(index.read_bytes()), offset, value)
    index.write_bytes(data)
    with pytest.raises(DataLossError, match=r"a\.idx"):
        len(TokenDataset(index))


@pytest.mark.parametrize("name", ["a.idx", "a.bin", "b.npy"])
def test_every_cut_is_an_error(tmp_path, name):
    write_megatron(tmp_path / "a", [[1, 2], [3]], [0, 1, 2])
    np.save(tmp_path / "b.npy", np.uint16([1, 2, 3]))
    data = (tmp_path / name).read_bytes()
    for size in range(len(data)):
        (tmp_path / name).write_bytes(data[:size])
        with pytest.raises(DataLossError, match=name):
            len(TokenDataset(tmp_path / name, 1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"overlap": 1}, "length"), ({"length": 2, "overlap": 2}, "overlap"), ({"length": 2, "eos": 0}, "not both")],
)
def test_arguments_that_disagree(arguments, message):
    with pytest.raises(ValueError, match=message):
        TokenDataset("unread", **arguments)


def test_an_eos_that_the_dtype_cannot_hold(tmp_path):
    np.save(tmp_path / "0.npy", np.uint16([1, 2]))
    with pytest.raises(ValueError, match=r"100257.*0\.npy"):
        len(TokenDataset(tmp_path, eos=100257))
