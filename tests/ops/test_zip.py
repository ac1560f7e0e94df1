from collections import namedtuple

import numpy as np
import pytest
from support import stream, values

from plait import INFINITE_CARDINALITY, Dataset


def followed(ds):
    return [follower for _, follower in values(ds)]


@pytest.mark.parametrize("rebuilt", [False, True])
def test_four_epochs_of_five_see_each_of_twenty_once(rebuilt):
    labelled, unlabelled = Dataset.range(5).shuffle(), Dataset.range(20).shuffle()
    kept = Dataset.zip(labelled, unlabelled, lead=0)
    epochs = [values(Dataset.zip(labelled, unlabelled, lead=0) if rebuilt else kept) for _ in range(4)]
    assert all(sorted(a for a, _ in epoch) == list(range(5)) for epoch in epochs)
    assert sorted(b for epoch in epochs for _, b in epoch) == list(range(20))


@pytest.mark.parametrize("source", [Dataset.from_tensor_slices, stream])
def test_repeated_inputs_cycle_independently(source):
    pairs = Dataset.zip(source([10, 20, 30]).repeat(), source([1, 2]).repeat())
    assert values(pairs.map(lambda a, b: a + b).take(7)) == [11, 22, 31, 12, 21, 32, 11]
    assert pairs.cardinality() == INFINITE_CARDINALITY


def test_plain_zip_stops_with_the_shortest_and_restarts():
    pairs = Dataset.zip(Dataset.range(2), stream([7, 8, 9]))
    assert values(pairs) == values(pairs) == [(0, 7), (1, 8)]


def test_structure_is_kept():
    Pair = namedtuple("Pair", "left right")
    one = Dataset.range(1)
    (element,) = Dataset.zip({"z": one, "a": Pair(one, (one, one))})
    assert list(element) == ["z", "a"]
    assert type(element["a"]) is Pair
    assert element == {"z": 0, "a": (0, (0, 0))}


def test_a_follower_reshuffles_at_its_own_ends():
    follower = Dataset.range(7).shuffle(seed=3)
    led = Dataset.zip(Dataset.range(10), follower, lead=0)
    wanted = [x for epoch in range(5) for x in values(follower.at_epoch(epoch))]
    assert [x for epoch in range(3) for x in followed(led.at_epoch(epoch))] == wanted[:30]


@pytest.mark.parametrize("follower", [Dataset.range(7), Dataset.range(7).repeat()])
def test_follower_offsets_are_exact_beyond_64_bits(follower):
    epoch, length = 2**64 - 3, 2**62 + 1
    led = Dataset.zip(Dataset.range(length), follower, lead=0).at_epoch(epoch)
    assert led[length - 1][1] == (epoch * length + length - 1) % 7


def test_one_batch_spans_epochs_of_a_led_zip():
    led = Dataset.zip(Dataset.range(2), Dataset.range(5), lead=0)
    assert values(led.repeat(4).batch(8)) == [([0, 1] * 4, [0, 1, 2, 3, 4, 0, 1, 2])]


def test_lead_by_key_and_longest():
    short, long, endless = Dataset.range(2), Dataset.range(3), Dataset.range(9).repeat()
    assert len(Dataset.zip({"a": long, "b": short}, lead="b")) == 2
    assert values(Dataset.zip(short, long, endless, lead="longest")) == [(0, 0, 0), (1, 1, 1), (0, 2, 2)]


def test_a_stream_follower_warns_and_restarts():
    with pytest.warns(UserWarning, match="restarts each epoch"):
        led = Dataset.zip(Dataset.range(3), stream([7, 8]), lead=0)
    assert followed(led) == followed(led) == [7, 8, 7]


def test_an_empty_follower_is_an_error():
    with pytest.raises(ValueError, match="input 1 is empty"):
        Dataset.zip(Dataset.range(3), Dataset.range(0), lead=0)
    with pytest.warns(UserWarning, match="stream"), pytest.raises(ValueError, match="input 1 is empty"):
        list(Dataset.zip(Dataset.range(3), stream([]), lead=0))


@pytest.mark.parametrize(("lead", "message"), [(2, "index or key"), ("x", "index or key"), (1, "must be finite")])
def test_a_wrong_lead_is_refused(lead, message):
    with pytest.raises(ValueError, match=message):
        Dataset.zip(Dataset.range(3), Dataset.range(3).repeat(), lead=lead)


@pytest.mark.parametrize("source", [Dataset.range(50).shuffle(), stream(range(50)).shuffle(8)])
def test_a_shuffle_stays_aligned_with_its_own_map(source):
    for _ in range(2):
        pairs = np.array(values(Dataset.zip(source, source.map(lambda x: -x))))
        assert len(pairs) == 50
        assert (pairs[:, 0] == -pairs[:, 1]).all()


@pytest.mark.parametrize("combine", [Dataset.zip, Dataset.product])
def test_an_empty_structure_among_the_inputs_keeps_its_key(combine):
    assert list(combine({"none": (), "n": Dataset.range(2)})) == [{"none": (), "n": 0}, {"none": (), "n": 1}]
