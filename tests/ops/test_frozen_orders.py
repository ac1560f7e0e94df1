"""Seeded orders never change. The code of docs/reference/formulas.md, run as it is written there, is the oracle."""

import json
from pathlib import Path

import pytest
from draws import FORMULAS
from support import stream, values

from plait import Dataset

ROOT = Path(__file__).parents[2]


def ends(length):
    return sorted({*range(min(length, 20)), *range(max(length - 20, 0), length)})


@pytest.mark.parametrize("length", [2, 5, 32, 33, 1000, 1025, 65536, 65537, 10**12, 2**63 - 1])
@pytest.mark.parametrize("buffer_size", [None, 3, 50])
def test_shuffle_follows_the_documented_formula(length, buffer_size):
    shuffled = Dataset.range(length).shuffle(buffer_size, seed=-7).at_epoch(3)
    wanted = [FORMULAS["shuffle"](2**64 - 7, 3, length, buffer_size, at) for at in ends(length)]
    assert [shuffled[at] for at in ends(length)] == wanted


def test_the_stream_buffer_follows_the_documented_formula():
    assert values(stream(range(99)).shuffle(7, seed=5).at_epoch(2)) == list(FORMULAS["buffer"](5, 2, 7, range(99)))


def test_an_endless_repeat_starts_at_the_documented_epoch():
    shuffled = Dataset.range(40).shuffle(seed=0)
    assert values(shuffled.repeat().at_epoch(6).take(40)) == values(shuffled.at_epoch(FORMULAS["scramble"](6)))


def golden_cases():
    ones, zeros = Dataset.from_tensors(1.0).repeat(6), Dataset.from_tensors(0.0)
    return {
        "table": Dataset.range(10).shuffle(seed=0),
        "feistel": Dataset.range(2**63 - 1).shuffle(seed=1).at_epoch(2).take(6),
        "windows": Dataset.range(1000).shuffle(16, seed=2).take(20),
        "buffer": stream(range(12)).shuffle(4, seed=3),
        "repeat": Dataset.range(50).shuffle(seed=4).repeat().at_epoch(1).take(8),
        "mixup weights": ones.mixup(zeros, alpha=2, seed=5).map(lambda weight: int(weight * 1000)),
        "mixup partners": Dataset.from_tensor_slices([1.0, 10.0, 100.0, 1e3]).mixup(alpha=9, seed=6).map(int),
        "random_map": Dataset.range(3).random_map(lambda _, rng: int(rng.bit_generator.random_raw()) >> 1, seed=7),
    }


@pytest.mark.parametrize("name", golden_cases())
def test_orders_match_the_golden_file(name):
    assert values(golden_cases()[name]) == json.loads((ROOT / "tests/golden/orders.json").read_text())[name]
