"""Holding a dataset at one epoch."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._core.arguments import integer
from plait._core.bases import PassThrough
from plait._core.chunk import Positions
from plait._core.cursor import Cursor, Mark
from plait._core.node import Epochs, Node, Run
from plait._core.seeds import EPOCHS
from plait._core.traits import Epoch, Values


class AtEpoch(PassThrough):
    name, shown = "at_epoch", "epoch"
    values, epochs = Values.SOME, Epoch.FIXED

    epoch: int

    def parameters(self) -> dict[str, Any]:
        return {"epoch": self.epoch}

    def locate(self, run: Run, epochs: Epochs, positions: Positions) -> tuple[Epochs, Positions]:
        return epochs if self in run.released else np.full(len(epochs), self.epoch, np.uint64), positions

    def open(self, run: Run, epoch: int, mark: Mark) -> Cursor:
        return run.open(self.input, epoch if self in run.released else self.epoch, mark)


def at_epoch(node: Node, epoch: Any) -> Node:
    return AtEpoch(node, integer("epoch", epoch, 0, None) % EPOCHS)


def outer_epochs(node: Node) -> list[AtEpoch]:
    """The `at_epoch` stages that set the epoch of the whole pipeline, outermost first. The last one decides."""
    found: list[AtEpoch] = []
    while len(node.inputs) == 1:
        cell = node.own_cell
        if isinstance(node, AtEpoch):
            found.append(node)
        elif node.epochs is not Epoch.OWN or (cell and cell.counts):
            break
        node = node.inputs[0]
    return found
