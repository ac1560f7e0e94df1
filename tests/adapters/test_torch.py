import contextlib
import json
import threading
import types

import numpy as np
import pytest
from support import stream, values

import plait
from plait import Dataset, Ragged, StateError, TensorSpec

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:A second loader")]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def shuffled(seed=0):
    return Dataset.range(10).shuffle(seed=seed).batch(2)


def epochs(ds, *numbers):
    return [batch for number in numbers for batch in values(ds.at_epoch(number))]


def lists(batches):
    return [batch.tolist() for batch in batches]


def test_tensors_share_the_batch_memory(torch):
    addresses = []

    def make(n):
        array = np.full(4, n, np.float32)
        addresses.append(array.ctypes.data)
        return array

    loader = plait.to_torch(Dataset.range(3).map(make, output_signature=TensorSpec([4])))
    assert [tensor.data_ptr() for tensor in list(loader)] == addresses


def test_each_kind_of_leaf_has_its_form(torch):
    import ml_dtypes

    element = {
        "bytes": [b"a\0", b""],
        "text": "é",
        "number": 1.5,
        "big-endian": np.array([1, 2], ">i4"),
        "half": np.array([1.5, -2], ml_dtypes.bfloat16),
        "rows": Ragged(Ragged([1, 2, 3], [0, 1, 3]), [0, 2, 2]),
    }
    (got,) = plait.to_torch(Dataset.from_sequence([element]))
    assert list(got) == list(element)
    assert (got["bytes"], got["text"]) == ([b"a\0", b""], "é")
    assert (got["number"].dtype, got["number"].shape) == (torch.float32, ())
    assert got["big-endian"].tolist() == [1, 2]
    assert (got["half"].dtype, got["half"].tolist()) == (torch.bfloat16, [1.5, -2])
    rows = got["rows"]
    assert lists([rows.row_splits, rows.values.row_splits, rows.values.values]) == [[0, 2, 2], [0, 1, 3], [1, 2, 3]]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_axis_of_length_one_may_be_reversed(torch, dtype):
    import ml_dtypes

    batches = Dataset.range(3).batch(2).map(lambda batch: batch.astype(getattr(ml_dtypes, dtype, dtype))[::-1])
    assert lists(plait.to_torch(batches)) == [[1, 0], [2]]


def test_a_dtype_that_pytorch_lacks_names_the_leaf(torch):
    with pytest.raises(TypeError, match=r"element\['day'\].*datetime64"):
        list(plait.to_torch(Dataset.from_tensors({"day": np.array(["2020-01-01"], "M8[D]")})))


@pytest.mark.parametrize("device", [None, "meta"])
def test_an_element_that_breaks_the_inferred_spec_comes_after_those_before_it(torch, device):
    batches = iter(plait.to_torch(Dataset.range(30).map(lambda n: {"x": np.zeros(2 + (n == 20))}), device))
    assert len([next(batches) for _ in range(20)]) == 20
    with pytest.raises(ValueError, match=r"element 20 .*element\['x'\] has shape \(3,\).*\(2,\).*output_signature"):
        next(batches)
    assert len(list(batches)) == 9


def test_it_counts_its_own_epochs(torch):
    ds = shuffled()
    iter(ds)
    loader = plait.to_torch(ds)
    iter(loader)
    assert len(loader) == 5
    assert lists(loader) + lists(loader) == epochs(ds, 0, 1)
    loader.set_epoch(7)
    assert lists(loader) + lists(loader) == epochs(ds, 7, 8)
    assert iter(ds).epoch == 1


def test_a_loader_made_anew_for_each_epoch_warns(torch):
    ds = shuffled()
    list(plait.to_torch(ds))
    with pytest.warns(UserWarning, match="outside the loop"):
        list(plait.to_torch(ds))


def test_streams_and_empty_datasets(torch):
    loader = plait.to_torch(stream([1, 2, 3]).batch(2))
    assert lists(loader) == [[1, 2], [3]]
    with pytest.raises(TypeError, match="stream"):
        len(loader)
    assert list(plait.to_torch(Dataset.range(0).map(abs))) == []


def test_it_runs_later_epochs_over_distribute(torch):
    ds = Dataset.range(12).shuffle(seed=1).batch(4)
    loaders = [plait.to_torch(ds.distribute(2, rank)) for rank in range(2)]
    for epoch in range(3):
        assert [a + b for a, b in zip(*map(lists, loaders), strict=True)] == epochs(ds, epoch)


def test_an_outer_at_epoch_holds(torch):
    loader, resumed = (plait.to_torch(shuffled().at_epoch(3)) for _ in range(2))
    assert lists(loader) + lists(loader) == epochs(shuffled(), 3, 3)
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(2)
    assert lists(resumed) + lists(resumed) == epochs(shuffled(), 3, 3)[1:]


@pytest.mark.parametrize("taken", range(6))
@pytest.mark.parametrize("filtered", [False, True])
def test_a_state_resumes_with_omitted_seeds_whatever_the_device(torch, taken, filtered):
    def make():
        return shuffled(None).filter(lambda _: True) if filtered else shuffled(None)

    ds = make()
    loader, resumed = plait.to_torch(ds, "meta"), plait.to_torch(make())
    list(loader)
    batches = iter(loader)
    assert all(next(batches).is_meta for _ in range(taken))
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert resumed.state_dict() == loader.state_dict()
    assert lists(resumed) + lists(resumed) == epochs(ds, 1, 2)[taken:]


def test_a_state_taken_between_loops_starts_the_next_epoch(torch):
    loader, resumed = plait.to_torch(shuffled()), plait.to_torch(shuffled())
    list(loader)
    resumed.load_state_dict(loader.state_dict())
    assert lists(resumed) == epochs(shuffled(), 1)
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(4)
    assert lists(resumed) == epochs(shuffled(), 4)


def test_a_wrong_state_is_refused_when_it_is_loaded(torch):
    with pytest.raises(StateError, match="seed"):
        plait.to_torch(shuffled(1)).load_state_dict(plait.to_torch(shuffled(2)).state_dict())
    with pytest.raises(StateError, match="damaged"):
        plait.to_torch(shuffled()).load_state_dict({"loader_epoch": "x"})


def test_leaving_a_loop_stops_its_thread(torch):
    before = set(threading.enumerate())
    loader = plait.to_torch(Dataset.range(4).repeat(), "meta")
    for _ in loader:
        (thread,) = set(threading.enumerate()) - before
        break
    thread.join(30)
    assert not thread.is_alive()


def test_a_dataloader_with_workers_raises(torch):
    loader = plait.to_torch(shuffled())
    assert lists(torch.utils.data.DataLoader(loader, batch_size=None)) == epochs(shuffled(), 0)
    with pytest.raises(RuntimeError, match="DataLoader with workers"):
        list(torch.utils.data.DataLoader(loader, batch_size=None, num_workers=1))


def test_wrong_arguments(torch):
    with pytest.raises(TypeError, match="plait Dataset"):
        plait.to_torch([1])
    with pytest.raises(ValueError, match="device"):
        plait.to_torch(shuffled(), "gpu")


def test_cuda_calls_come_in_a_safe_order(torch, monkeypatch):
    """With stand-ins for the CUDA calls: it checks their order and threads, not that they overlap."""
    calls = []

    def note(name, result=None):
        calls.append((threading.current_thread() is threading.main_thread(), name))
        return result

    @contextlib.contextmanager
    def inside(name):
        note(f"enter {name}")
        yield
        note(f"leave {name}")

    copying = types.SimpleNamespace(name="side", record_event=lambda: note("record", "event"))
    computing = types.SimpleNamespace(name="main", wait_event=lambda event: note(f"wait for {event}"))
    for name, stand_in in {
        "is_available": lambda: True,
        "current_device": lambda: 1,
        "Stream": lambda device: copying,
        "current_stream": lambda device: computing,
        "device": inside,
        "stream": lambda stream: inside(stream.name),
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    for name, stand_in in {
        "pin_memory": lambda tensor: note("pin", tensor),
        "to": lambda tensor, device, non_blocking: note(f"copy to {device}, {non_blocking=}", tensor),
        "record_stream": lambda tensor, stream: note(f"used on {stream.name}"),
    }.items():
        monkeypatch.setattr(torch.Tensor, name, stand_in)

    ((numbers, name),) = plait.to_torch(Dataset.from_tensors(([1, 2], b"a")), "cuda")
    assert (numbers.tolist(), name) == ([1, 2], b"a")
    sending = ["enter cuda:1", "enter side", "pin", "copy to cuda:1, non_blocking=True", "record"]
    assert calls == [
        *((False, call) for call in [*sending, "leave side", "leave cuda:1"]),
        (True, "wait for event"),
        (True, "used on main"),
    ]
