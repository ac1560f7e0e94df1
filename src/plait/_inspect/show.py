"""`show`: a figure of a batch."""

from __future__ import annotations

import os
import re
import sys
import textwrap
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait._core import structure
from plait._core.faults import suppress
from plait._core.node import Node, head
from plait._core.ragged import Ragged
from plait._core.specs import dtype_name, spec_of_leaf
from plait._core.system.extras import require
from plait._core.traits import Lineage
from plait._dataset import Dataset, node_of
from plait._inspect import pictures
from plait._inspect.content import content_of, preview
from plait._inspect.pictures import MOST_FRAMES, Picture, envelope, names_mask
from plait._inspect.stages import key_text
from plait._storage.atomic import AtomicFile
from plait._storage.paths import as_path
from plait.image import decode, decode_mask

_MOST_COLUMNS = 6
_MOST_LEAVES = 32
_MOST_BOXES = 100
_BOX_NAME = re.compile(r"box(es)?$", re.IGNORECASE)
# In inches.
_CELL, _GAP, _LABEL, _TOP = 1.7, 0.12, 2.1, 0.32


class _Boxes(NamedTuple):
    values: Any
    form: str | None


class _Strip(NamedTuple):
    """One leaf across the examples."""

    path: structure.Path
    form: str
    cells: list[Any]  # each a `Picture`, tracks × samples × channels, `_Boxes` or text; or a tuple of those for views

    @property
    def height(self) -> float:
        heights = [0.26]
        for cell in (part for whole in self.cells for part in _parts(whole)):
            if isinstance(cell, Picture):
                heights.append(_CELL * min(max(cell.pixels.shape[0] / cell.pixels.shape[1], 0.5), 1.2))
            else:
                heights.append(0.14 * (cell.count("\n") + 1) if isinstance(cell, str) else 0.55 + 0.3 * len(cell))
        return max(heights)


def _parts(cell: Any) -> tuple[Any, ...]:
    return cell if type(cell) is tuple else (cell,)


def show(ds: Dataset[Any], path: str | os.PathLike[str] | None = None) -> Any:
    """Draws the start of epoch 0, with a column for each example and a row for each leaf. No epoch count moves.

    Images, masks and boxes (over their image), spectrograms, clips, signals and stems are told apart by shape, dtype
    and name. Views stand side by side. It needs Matplotlib.

    Args:
        path: A file to save the figure in, such as ``"batch.png"``. Without one, it is shown in a window or a
            notebook, if there is either.

    Returns:
        The Matplotlib figure.

    >>> pictures = Dataset.from_tensor_slices(np.zeros((10, 28, 28, 3), np.uint8))
    >>> len(plait.show(pictures.batch(4), folder / "batch.png").axes)
    4
    """
    node, target = node_of(ds, "The first argument of show"), None if path is None else as_path(path)
    figures = require("matplotlib.figure", "plait.show", "matplotlib", "plot")
    leaves = _examples(node)
    strips = _with_overlays([_strip(*leaf, node.lineage) for leaf in leaves[:_MOST_LEAVES]])
    strips, left_out = _side_by_side(strips, node.lineage), max(len(leaves) - _MOST_LEAVES, 0)
    with warnings.catch_warnings():
        # The data's text may be in any script.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if target is not None:
            figure = _draw(figures.Figure(), strips, left_out)
            with AtomicFile(target) as saved:
                figure.savefig(saved.file, format=os.path.splitext(target)[1][1:].lower() or "png", dpi=110)
            return figure
        from matplotlib import pyplot

        figure = _draw(pyplot.figure(), strips, left_out)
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


def _strip(path: structure.Path, values: list[Any], lineage: Lineage) -> _Strip:
    first, name = values[0], "/".join(map(key_text, path))
    if isinstance(first, np.ndarray | np.number | np.bool_):
        shapes = {np.shape(value) for value in values}
        axes = [str(sizes[0]) if len(set(sizes)) == 1 else "?" for sizes in zip(*shapes, strict=False)]
        form = dtype_name(spec_of_leaf(first).dtype) + f"[{', '.join(axes)}]" * bool(axes)
    else:
        form = content_of(first).kind if isinstance(first, bytes) else ""
    forms = [form for key, form in lineage.boxes if path[-1:] == (key,)]
    if (forms or _BOX_NAME.search(name)) and all(map(_holds_boxes, values)):
        return _Strip(path, form, [_Boxes(value, forms[0] if forms else None) for value in values])
    # Lists of one leaf are all written or all drawn, whatever each one's length.
    short = all(np.size(value) <= 8 for value in values if isinstance(value, np.ndarray))
    return _Strip(path, form, [_cell(value, name, short, lineage) for value in values])


def _holds_boxes(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.shape[1:] == (4,) and value.dtype.kind in "iuf"


def _decoded(value: Any, name: str) -> Any:
    """The pixels of an encoded picture or a list of them, or else the value itself."""
    items = [value] if isinstance(value, bytes) else value
    if not isinstance(items, list | np.ndarray) or np.ndim(value) > 1 or not np.size(value):
        return value
    items = np.atleast_1d(np.asarray(items, object))
    if not (isinstance(items[0], bytes) and content_of(items[0]).medium == "image"):
        return value
    # Matplotlib brings Pillow with it, so the decoders need no extra.
    with suppress(ValueError):
        if len(items) == 1:
            return _decoded_picture(items[0], name)
        if all(isinstance(item, bytes) for item in items):
            return np.stack([decode(item) for item in items[:: -(-len(items) // MOST_FRAMES)]])
    return value


def _decoded_picture(data: bytes, name: str) -> NDArray[Any]:
    """A grey one has two axes, so that it can be taken for a mask by its values."""
    if names_mask(name):
        with suppress(ValueError):
            return decode_mask(data)
    pixels = decode(data)
    return pixels[..., 0] if (pixels == pixels[..., :1]).all() else pixels


def _cell(value: Any, name: str, short: bool, lineage: Lineage) -> Any:
    value = _decoded(value.to_dense() if isinstance(value, Ragged) else value, name)
    if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "biufc" and not (short and value.size <= 8):
        if value.dtype.kind == "f" and value.ndim > 1 and value.shape[-2] in lineage.mels:
            return pictures.as_spectrogram(value)
        if (signal := pictures.as_signal(value)) is not None:
            return signal[None]
        for drawn in (pictures.as_tracks(value), pictures.as_picture(value, name)):
            if drawn is not None:
                return drawn
    return _written(value)


def _written(value: Any) -> str:
    return "\n".join(textwrap.wrap(preview(value, 72), 26, max_lines=3, placeholder="…"))


def _with_overlays(strips: list[_Strip]) -> list[_Strip]:
    """Lays each mask over the image of its size that is in the same dict or tuple, and boxes over the nearest image."""

    def images(beside: structure.Path, column: int) -> list[Picture]:
        cells = (other.cells[column] for other in strips if other.path[:-1] == beside and column < len(other.cells))
        return [cell for cell in cells if isinstance(cell, Picture) and cell.kind == "image"]

    def cell(strip: _Strip, column: int) -> Any:
        own = strip.cells[column]
        if isinstance(own, _Boxes):
            for image in images(strip.path[:-1], column) or images(strip.path[:-2], column):
                return image._replace(boxes=pictures.box_corners(own.values, own.form, image))
            return _written(own.values)
        for image in images(strip.path[:-1], column) if isinstance(own, Picture) and own.classes is not None else ():
            if image.pixels.shape == own.pixels.shape:
                return own._replace(pixels=pictures.overlaid(image.pixels, own.classes))
        return own

    return [strip._replace(cells=[cell(strip, at) for at in range(len(strip.cells))]) for strip in strips]


def _side_by_side(strips: list[_Strip], lineage: Lineage) -> list[_Strip]:
    """Joins the strips that are views of one leaf."""
    groups: dict[structure.Path, list[_Strip]] = {}
    views = {name: " | ".join(names) for names in lineage.views for name in names}
    for strip in strips:
        groups.setdefault(tuple(views.get(key, key) for key in strip.path), []).append(strip)
    return [
        _Strip(
            path,
            "\n".join(dict.fromkeys(one.form for one in group)),
            [*zip(*(one.cells for one in group), strict=False)],
        )
        if len(group) > 1
        else group[0]
        for path, group in groups.items()
    ]


def _draw(figure: Any, strips: list[_Strip], left_out: int) -> Any:
    across = max(len(_parts(strip.cells[0])) for strip in strips)
    columns = min(max(len(strip.cells) for strip in strips), max(_MOST_COLUMNS // across, 2))
    column_width = across * (_CELL + _GAP) + 2 * _GAP * (across > 1)
    width = _LABEL + columns * column_width
    height = _TOP + sum(strip.height + _GAP for strip in strips) + 0.3 * bool(left_out)
    figure.set_size_inches(width, height)

    def write(x: float, y: float, words: str, **style: Any) -> None:
        # Without these settings, dollar signs in the data would be read as TeX.
        figure.text(x / width, 1 - y / height, words, parse_math=False, usetex=False, **{"va": "center", **style})

    lefts = [_LABEL + column * column_width for column in range(columns)]
    for column, left in enumerate(lefts):
        write(left + (across * (_CELL + _GAP) - _GAP) / 2, _TOP / 2, str(column), ha="center", size=8, color="0.45")
    top = _TOP
    for strip in strips:
        middle = top + strip.height / 2
        # Of a long name, the end says most.
        name = " / ".join(map(key_text, strip.path)) or "element"
        name = name if len(name) <= 27 else "…" + name[-26:]
        write(_LABEL - 0.15, middle + 0.02, name, ha="right", va="bottom", size=8, weight="bold")
        write(_LABEL - 0.15, middle + 0.04, strip.form, ha="right", va="top", size=7, color="0.45")
        placed = zip(lefts, map(_parts, strip.cells), strict=False)
        for left, cell in (
            (left + at * (_CELL + _GAP), part) for left, parts in placed for at, part in enumerate(parts)
        ):
            if isinstance(cell, str):
                write(left + _CELL / 2, middle, cell, ha="center", size=7.5)
                continue
            axes = figure.add_axes(
                (left / width, 1 - (top + strip.height) / height, _CELL / width, strip.height / height)
            )
            if isinstance(cell, Picture):
                _paint(axes, cell)
            else:
                _plot(axes, cell)
        top += strip.height + _GAP
    if left_out:
        write(_LABEL, top + 0.1, f"and {left_out:,} more leaves", size=8, color="0.45")
    return figure


def _paint(axes: Any, picture: Picture) -> None:
    height, width, _ = picture.pixels.shape
    axes.imshow(picture.pixels, aspect="auto" if picture.kind == "heat map" else "equal", extent=(0, width, height, 0))
    axes.set_axis_off()
    axes.autoscale(False)
    for number, (left, top, right, bottom) in enumerate(picture.boxes[:_MOST_BOXES]):
        colour = pictures.PALETTE[1 + number] / 255
        axes.plot([left, right, right, left, left], [top, top, bottom, bottom, top], color=colour, linewidth=1.3)


def _plot(axes: Any, tracks: Any) -> None:
    """Each track under the one before, all to one scale."""
    finite = tracks[np.isfinite(tracks)]
    spacing = float(finite.max()) - float(finite.min()) or 1 if finite.size and len(tracks) > 1 else 0
    for number, track in enumerate(tracks):
        axes.set_prop_cycle(None)
        for channel in track.T:
            places, values = envelope(channel, 400)
            style = {"linewidth": 0.9, "drawstyle": "steps-mid"} if len(channel) <= 128 else {"linewidth": 0.5}
            axes.plot(places, values - number * spacing, **style)
    axes.set(xticks=[], yticks=[], facecolor="0.96")
    axes.margins(x=0.02, y=0.25 / len(tracks) ** 0.5)
    axes.spines[:].set_visible(False)
    extent = f", {float(finite.min()):.5g} to {float(finite.max()):.5g}" if finite.size else ""
    axes.text(
        0.02, 0.97, f"{tracks.shape[1]:,} values{extent}", transform=axes.transAxes, size=6, color="0.35", va="top"
    )
