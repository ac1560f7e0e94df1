"""A shuffle on a stream refills its buffer from a little way back."""

import itertools
import json
import math

import pytest
from draws import FORMULAS
from states import edited, resumed, state_after
from support import stream, values

from plait import Dataset, StateError
from plait.testing import check_resume


def counted(length, reads):
    return Dataset.range(length).filter(lambda x: reads.append(x) or True)


def outcomes(elements):
    """What each step gives or raises, with a state that points at it, if there is one."""
    state = elements.state_dict()
    while True:
        try:
            yield int(next(elements)), state
            state = elements.state_dict()
        except StopIteration:
            return
        except ArithmeticError:
            yield "error", elements.state_dict()
            state = None


@pytest.mark.parametrize("size", [1, 2, 5, 40, 41, 99])
def test_it_resumes_from_every_step_in_the_released_order(size):
    def make():
        return counted(40, []).shuffle(size, seed=3)

    assert values(make()) == list(FORMULAS["buffer"](3, 0, size, range(40)))
    check_resume(make)


@pytest.mark.parametrize(
    "make",
    [
        lambda: counted(17, []).shuffle(3).repeat(3),
        lambda: counted(7, []).repeat(8).shuffle(3).batch(2).prefetch(),
        lambda: counted(60, []).prefetch().shuffle(2).shuffle(3),
        lambda: Dataset.range(2).flat_map(lambda _: counted(25, []).shuffle(2)),
        lambda: stream(range(40)).map(int).shuffle(3),
        lambda: counted(0, []).shuffle(3),
        lambda: counted(9, []).shuffle(-2),
    ],
)
def test_it_does_so_among_other_stages(make):
    check_resume(make)


@pytest.mark.parametrize("around", [lambda ds: ds, lambda ds: ds.repeat(2)])
def test_what_is_read_again_does_not_grow_with_the_step(around):
    size, length, reads = 2000, 60_000, []

    def make():
        return around(counted(length, reads).shuffle(size, seed=0))

    wanted = list(FORMULAS["buffer"](0, 0, size, range(length)))
    with iter(make()) as elements:
        states, done = {}, 0
        for step in (35_001, length - size - 1, length - 5, length):
            assert list(itertools.islice(elements, step - done)) == wanted[done:step]
            states[step], done = json.dumps(elements.state_dict()), step
    for step, state in states.items():
        reads.clear()
        assert resumed(make(), json.loads(state), 1)[: length - step] == wanted[step : step + 1]
        assert len(reads) < 2 * size * math.log(size) and len(state) < 500


def test_a_failed_element_keeps_its_turn():
    def make():
        return counted(60, []).map(lambda x: x if x % 4 else 1 // 0).shuffle(3, seed=0)

    wanted, states = zip(*outcomes(iter(make())), strict=True)
    assert list(wanted) == [x if x % 4 else "error" for x in FORMULAS["buffer"](0, 0, 3, range(60))]
    assert any(state and state["version"] == 2 for state in states)
    for step, state in [(step, state) for step, state in enumerate(states) if state]:
        with iter(make()) as elements:
            elements.load_state_dict(state)
            assert tuple(found for found, _ in outcomes(elements)) == wanted[step:]
    check_resume(lambda: make().ignore_errors())


@pytest.mark.filterwarnings("ignore:ignore_errors passed over")
def test_a_stream_that_breaks_and_goes_on_loses_nothing():
    def breaking(start):
        yield from range(start, start + 20)
        raise ArithmeticError

    def make():
        return Dataset.range(0, 60, 20).flat_map(lambda n: Dataset.from_generator(lambda: breaking(n))).shuffle(3)

    assert sorted(make().ignore_errors()) == list(range(60))
    check_resume(lambda: make().ignore_errors())


def test_explain_says_what_it_reads_again():
    text = counted(9, []).shuffle(1000).explain()
    assert "Resumes in constant time" in text and "reads about 7,485 of its inputs again" in text
    assert "refill" not in Dataset.range(9).shuffle(3).explain() + stream([1]).shuffle(3).explain()
    assert "Resumes by replay: shuffle" in counted(9, []).shuffle(-2).explain()


def test_a_place_that_cannot_refill_the_buffer_is_refused():
    def make(end=99):
        return Dataset.range(99).filter(lambda x: x < end).shuffle(5, seed=0)

    def place(position):
        return edited(state_after(make(), 0), mark=[50, 0, {"input": [position, 0, [0, position, None]], "full": True}])

    assert resumed(make(), place(10)) == values(make())[50:]
    for position in (2, 52, 70):
        with pytest.raises(StateError, match="damaged"):
            resumed(make(), place(position))
    with pytest.raises(StateError, match="ended after 30 of its 55"):
        resumed(make(30), place(10))
