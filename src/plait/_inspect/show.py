"""`show`: a figure of a batch."""

from __future__ import annotations

import io
import os
import sys
import textwrap
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from plait._core import structure
from plait._core.faults import suppress
from plait._core.node import Node, head
from plait._core.ragged import Ragged, flat_values
from plait._core.specs import dtype_name, spec_of_leaf
from plait._core.system.extras import require
from plait._inspect.content import content_of, preview
from plait._inspect.pictures import MOST_FRAMES, Picture, as_picture, as_signal, envelope, names_mask, overlaid
from plait._inspect.stages import key_text, node_in
from plait._storage.atomic import AtomicFile
from plait._storage.paths import as_path

if TYPE_CHECKING:
    from plait._dataset import Dataset

_MOST_COLUMNS = 6
_MOST_LEAVES = 32
# In inches.
_CELL, _GAP, _LABEL, _TOP = 1.7, 0.12, 2.1, 0.32


class _Strip(NamedTuple):
    """One leaf across the examples."""

    path: structure.Path
    form: str
    cells: list[Any]  # each a `Picture`, samples × channels, or text

    @property
    def height(self) -> float:
        heights = [0.26]
        for cell in self.cells:
            if isinstance(cell, Picture):
                heights.append(_CELL * min(max(cell.pixels.shape[0] / cell.pixels.shape[1], 0.5), 1.2))
            else:
                heights.append(0.14 * (cell.count("\n") + 1) if isinstance(cell, str) else 0.85)
        return max(heights)


def show(ds: Dataset[Any], path: str | os.PathLike[str] | None = None) -> Any:
    """Draws the start of epoch 0, with a column for each example and a row for each leaf. No epoch count moves.

    Images, masks (over their image), spectrograms, clips and signals are told apart by shape, dtype and name. It
    needs Matplotlib.

    Args:
        path: A file to save the figure in, such as ``"batch.png"``. Without one, it is shown in a window or a
            notebook, if there is either.

    Returns:
        The Matplotlib figure.

    >>> pictures = Dataset.from_tensor_slices(np.zeros((10, 28, 28, 3), np.uint8))
    >>> len(plait.show(pictures.batch(4), folder / "batch.png").axes)
    4
    """
    node, target = node_in(ds, "show"), None if path is None else as_path(path)
    figures = require("matplotlib.figure", "plait.show", "matplotlib", "plot")
    leaves = _examples(node)
    strips = _with_overlays([_strip(*leaf) for leaf in leaves[:_MOST_LEAVES]])
    with warnings.catch_warnings():
        # The data's text may be in any script.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if target is not None:
            figure = _draw(figures.Figure(), strips, len(leaves) - len(strips))
            with AtomicFile(target) as saved:
                figure.savefig(saved.file, format=os.path.splitext(target)[1][1:].lower() or "png", dpi=110)
            return figure
        from matplotlib import pyplot

        figure = _draw(pyplot.figure(), strips, len(leaves) - len(strips))
        # A notebook shows the figure that is returned, and would show it twice if pyplot still held it.
        if "ipykernel" not in sys.modules and figure.canvas.required_interactive_framework:
            pyplot.show()
        else:
            pyplot.close(figure)
        return figure


def _examples(node: Node) -> list[tuple[structure.Path, list[Any]]]:
    """Each leaf's values in the first few examples, which come from one batch or from several elements."""
    elements = head(node, 1 if node.batched else _MOST_COLUMNS)
    found: dict[structure.Path, list[Any]] = {}
    for element in elements:
        for path, leaf in structure.leaves(element):
            if not isinstance(leaf, Ragged | bytes | str) and hasattr(leaf, "__array__"):
                leaf = np.asarray(leaf)
            if node.batched and (isinstance(leaf, Ragged) or (isinstance(leaf, np.ndarray) and leaf.ndim)):
                found[path] = [leaf[row] for row in range(min(len(leaf), _MOST_COLUMNS))]
            else:
                found.setdefault(path, []).append(leaf)
    if not any(found.values()):
        raise ValueError("The dataset has no elements, or they hold nothing, so there is nothing to show.")
    return [(path, values) for path, values in found.items() if values]


def _strip(path: structure.Path, values: list[Any]) -> _Strip:
    first, name = values[0], "/".join(map(key_text, path))
    if isinstance(first, np.ndarray | np.number | np.bool_):
        shapes = {np.shape(value) for value in values}
        axes = [str(sizes[0]) if len(set(sizes)) == 1 else "?" for sizes in zip(*shapes, strict=False)]
        form = dtype_name(spec_of_leaf(first).dtype) + f"[{', '.join(axes)}]" * bool(axes)
    else:
        form = content_of(first).kind if isinstance(first, bytes) else ""
    # Lists of one leaf are all written or all drawn, whatever each one's length.
    short = all(np.size(value) <= 8 for value in values if isinstance(value, np.ndarray))
    return _Strip(path, form, [_cell(value, name, short) for value in values])


def _decoded(value: Any, name: str) -> Any:
    """The pixels of an encoded picture or a list of them, or else the value itself."""
    items = [value] if isinstance(value, bytes) else value
    if not isinstance(items, list | np.ndarray) or np.ndim(value) > 1 or not np.size(value):
        return value
    items = np.atleast_1d(np.asarray(items, object))
    if not (isinstance(items[0], bytes) and content_of(items[0]).medium == "image"):
        return value
    # Matplotlib brings Pillow with it. A palette is left unapplied only in what may be a mask.
    from PIL import Image

    with suppress(OSError, ValueError, TypeError, Image.DecompressionBombError):
        frames = [Image.open(io.BytesIO(item)) for item in items[:: -(-len(items) // MOST_FRAMES)]]
        plain = len(frames) == 1 and frames[0].mode in ("L", "P" if names_mask(name) else "L")
        return np.stack([np.asarray(frame if plain else frame.convert("RGB")) for frame in frames])
    return value


def _cell(value: Any, name: str, short: bool) -> Any:
    value = _decoded(value.to_dense(b"" if _holds_objects(value) else 0) if isinstance(value, Ragged) else value, name)
    if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "biufc" and not (short and value.size <= 8):
        signal = as_signal(value)
        if (drawn := as_picture(value, name) if signal is None else signal) is not None:
            return drawn
    return "\n".join(textwrap.wrap(preview(value, 72), 26, max_lines=3, placeholder="…"))


def _holds_objects(rows: Ragged) -> bool:
    return bool(flat_values(rows).dtype.hasobject)


def _with_overlays(strips: list[_Strip]) -> list[_Strip]:
    """Lays each mask over the image of its size that is in the same dict or tuple."""

    def cell(strip: _Strip, column: int) -> Any:
        mask = strip.cells[column]
        if not isinstance(mask, Picture) or mask.classes is None:
            return mask
        for other in strips:
            image = other.cells[column] if other.path[:-1] == strip.path[:-1] and column < len(other.cells) else None
            if isinstance(image, Picture) and image.kind == "image" and image.pixels.shape == mask.pixels.shape:
                return mask._replace(pixels=overlaid(image.pixels, mask.classes))
        return mask

    return [strip._replace(cells=[cell(strip, at) for at in range(len(strip.cells))]) for strip in strips]


def _draw(figure: Any, strips: list[_Strip], left_out: int) -> Any:
    columns = max(len(strip.cells) for strip in strips)
    width = _LABEL + columns * (_CELL + _GAP)
    height = _TOP + sum(strip.height + _GAP for strip in strips) + 0.3 * bool(left_out)
    figure.set_size_inches(width, height)

    def write(x: float, y: float, words: str, **style: Any) -> None:
        # Without these settings, dollar signs in the data would be read as TeX.
        figure.text(x / width, 1 - y / height, words, parse_math=False, usetex=False, **{"va": "center", **style})

    lefts = [_LABEL + column * (_CELL + _GAP) for column in range(columns)]
    for column, left in enumerate(lefts):
        write(left + _CELL / 2, _TOP / 2, str(column), ha="center", size=8, color="0.45")
    top = _TOP
    for strip in strips:
        middle = top + strip.height / 2
        # Of a long name, the end says most.
        name = " / ".join(map(key_text, strip.path)) or "element"
        name = name if len(name) <= 27 else "…" + name[-26:]
        write(_LABEL - 0.15, middle + 0.02, name, ha="right", va="bottom", size=8, weight="bold")
        write(_LABEL - 0.15, middle + 0.04, strip.form, ha="right", va="top", size=7, color="0.45")
        for left, cell in zip(lefts, strip.cells, strict=False):
            if isinstance(cell, str):
                write(left + _CELL / 2, middle, cell, ha="center", size=7.5)
                continue
            axes = figure.add_axes(
                (left / width, 1 - (top + strip.height) / height, _CELL / width, strip.height / height)
            )
            if isinstance(cell, Picture):
                heat = cell.kind == "heat map"
                axes.imshow(cell.pixels, aspect="auto" if heat else "equal")
                axes.set_axis_off()
            else:
                _plot(axes, cell)
        top += strip.height + _GAP
    if left_out:
        write(_LABEL, top + 0.1, f"and {left_out:,} more leaves", size=8, color="0.45")
    return figure


def _plot(axes: Any, signal: Any) -> None:
    for channel in signal.T:
        steps = len(channel) <= 128
        axes.plot(
            *envelope(channel, 400), linewidth=0.9 if steps else 0.5, drawstyle="steps-mid" if steps else "default"
        )
    axes.set(xticks=[], yticks=[], facecolor="0.96")
    axes.margins(x=0.02, y=0.25)
    axes.spines[:].set_visible(False)
    finite = signal[np.isfinite(signal)]
    extent = f", {float(finite.min()):.5g} to {float(finite.max()):.5g}" if finite.size else ""
    axes.text(0.02, 0.97, f"{len(signal):,} values{extent}", transform=axes.transAxes, size=6, color="0.35", va="top")
