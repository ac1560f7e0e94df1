import itertools
import json

import numpy as np
import pytest
from support import messages, stream, values, write_records

import plait
from plait import Dataset, ParseError, TFRecordDataset
from plait._core.errors import WorkerError
from plait.io import FixedLenFeature


def outcomes(dataset):
    """The elements, with the type of each error in its place."""
    found, elements = [], iter(dataset)
    while len(found) < 100:
        try:
            found += values([next(elements)])
        except StopIteration:
            break
        except Exception as error:
            found.append(type(error))
    return found


def test_filter_unpacks_tuples_and_keeps_the_elements_as_they_were():
    pairs = Dataset.from_tensor_slices((np.arange(3000), np.arange(6000, dtype=np.uint8).reshape(-1, 2)))
    numbers, rows = pairs.filter(lambda n, row: n % 7 == 0).batch(3000).get_single_element()
    assert numbers.tolist() == list(range(0, 3000, 7))
    assert rows.dtype == np.uint8 and rows.shape == (len(numbers), 2)


def test_a_rare_filter_makes_few_reads(monkeypatch):
    reads, gather = [], plait._ops.sources.memory.Range.gather
    monkeypatch.setattr(plait._ops.sources.memory.Range, "gather", lambda *given: reads.append(1) or gather(*given))
    monkeypatch.setattr("time.perf_counter", lambda: 0.0)
    assert values(Dataset.range(20_000).filter(lambda x: x % 5000 == 1)) == [1, 5001, 10001, 15001]
    assert len(reads) < 20


def test_filter_asks_a_generator_for_no_more_than_it_needs():
    pulled = []
    elements = iter(Dataset.from_generator(lambda: (pulled.append(n) or n for n in range(99))).filter(lambda x: x % 2))
    assert [next(elements) for _ in range(5)] == [1, 3, 5, 7, 9]
    assert pulled == list(range(10))


def test_filter_over_positions_resumes_without_going_over_the_past():
    judged = []
    dataset = Dataset.range(10**12).filter(lambda x: judged.append(x) or x % 3 == 0).batch(10)
    with iter(dataset) as batches:
        list(itertools.islice(batches, 30_000))
        state = json.loads(json.dumps(batches.state_dict()))
    judged.clear()
    with iter(dataset) as batches:
        batches.load_state_dict(state)
        assert next(batches)[0] == 900_000
    # A state is at most one read behind: 4,096 batches, and one lot of the filter, which keeps a third.
    assert min(judged) > 900_000 - 3 * 4096 * 11


def test_errors_arrive_in_their_place_and_name_the_stage():
    def odd(x):
        return 1 // int(x - 4) * 0 + x % 2

    dataset = Dataset.range(8).map(lambda x: x if x != 2 else {}[x]).filter(odd)
    assert outcomes(dataset) == [1, KeyError, 3, ZeroDivisionError, 5, 7]
    with pytest.raises(ZeroDivisionError) as caught:
        list(Dataset.range(8).filter(odd))
    assert caught.value.__notes__ == ["plait: in filter(odd), at element 4"]


def test_filtered_records_still_know_their_file(tmp_path):
    path = write_records(tmp_path / "a", [{"n": 0}, b"", {"n": 2}, {"m": 3}])
    with pytest.raises(ParseError) as caught:
        list(TFRecordDataset(path).filter(len).parse({"n": FixedLenFeature((), np.int64)}))
    assert (caught.value.path, caught.value.record) == (str(path), 3)


def test_take_while_stops_for_good_and_hides_what_lies_beyond():
    def make():
        return Dataset.range(100).map(lambda x: x if x != 8 else {}[x]).take_while(lambda x: x != 7)

    assert values(make()) == list(range(7))
    plait.testing.check_resume(make)


@pytest.mark.parametrize("rows", [[3, 1, 3, 2, 1] * 900 + [9], [b"a", b"", b"a\0", b"a"], ["é", "e", "é"]])
@pytest.mark.parametrize("source", [Dataset.from_tensor_slices, Dataset.from_sequence, stream])
def test_unique_keeps_first_occurrences(source, rows):
    assert values(source(rows).unique()) == list(dict.fromkeys(rows))


def test_unique_refuses_what_tf_data_does():
    for rows in ([1.5], [[1, 2]], {"a": [1]}):
        with pytest.raises(TypeError, match="one integer, bytes or text"):
            Dataset.from_tensor_slices(rows).unique()
    assert outcomes(stream([1, [2], 1, 0.5, 3]).unique()) == [1, TypeError, TypeError, 3]


def test_ignore_errors_drops_only_what_fails_and_can_say_so():
    dataset = Dataset.range(9).map(lambda x: 12 // int(x % 4))
    assert values(dataset.ignore_errors()) == [12, 6, 4, 12, 6, 4]
    assert values(dataset.skip(1).batch(3).ignore_errors()) == [[12, 6, 4]]
    with pytest.warns(UserWarning, match="ZeroDivisionError.*at element") as caught:
        list(dataset.ignore_errors(log_warning=True))
    assert len(messages(caught)) == 3


def test_ignore_errors_goes_on_after_a_generator_breaks():
    def broken():
        yield from (1, 2)
        raise OSError

    def make():
        return Dataset.from_generator(broken).concatenate(stream([3, 4])).ignore_errors()

    assert values(make()) == [1, 2, 3, 4]
    plait.testing.check_resume(make)


def test_ignore_errors_does_not_hide_a_dead_worker():
    def die(x):
        raise WorkerError("killed")

    with pytest.raises(WorkerError):
        list(Dataset.range(3).map(die).ignore_errors())


@pytest.fixture
def damaged(tmp_path):
    """Two files, of which the first is cut inside its third record."""
    first, second = write_records(tmp_path / "a", [b"0", b"1", b"2"]), write_records(tmp_path / "b", [b"3", b"4"])
    first.write_bytes(first.read_bytes()[:-3])
    return [str(first), str(second)]


@pytest.mark.parametrize(
    "read",
    [
        TFRecordDataset,
        lambda names: TFRecordDataset(names).prefetch(),
        lambda names: TFRecordDataset(names).batch(1).map(lambda batch: batch[0]),
        lambda names: Dataset.from_tensor_slices(names).flat_map(TFRecordDataset),
    ],
)
def test_ignore_errors_reads_and_resumes_past_a_cut_file(damaged, read):
    assert values(read(damaged).ignore_errors()) == [b"0", b"1", b"3", b"4"]
    plait.testing.check_resume(lambda: read(damaged).ignore_errors())


def test_ignore_errors_does_not_turn_files_with_no_index_into_an_empty_epoch(damaged):
    with pytest.raises(plait.DataLossError):
        list(TFRecordDataset(damaged).shuffle().ignore_errors())
