"""NumPy generators from keys. It is a module apart because importing `numpy.random` is slow."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait import _native


class _Words(np.random.bit_generator.ISeedSequence):
    """Seeds a bit generator from a key that is already well mixed, at a fifth of `SeedSequence`'s cost."""

    def __init__(self, key: int) -> None:
        self.key = key

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.array([_native.fold(self.key, word) for word in range(n_words)], np.uint64).astype(dtype, copy=False)


def generator(key: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(_Words(key)))  # type: ignore[arg-type]
