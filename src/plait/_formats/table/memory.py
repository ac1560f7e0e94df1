"""`from_arrow`: a table that is in memory already, or mapped."""

from __future__ import annotations

import sys
from typing import Any

from plait._core.bases import Source
from plait._core.chunk import Chunk, Origin, Positions
from plait._core.errors import Named, ParseError
from plait._core.lazy import lazy
from plait._core.node import Epochs, Node, Run, checked
from plait._core.ragged import splits_of
from plait._core.structure import Path
from plait._formats.table.arrow import form_of, pa
from plait._formats.table.columns import Choice, as_choice
from plait._formats.table.forms import Form, column_name, spec_of
from plait._formats.table.pieces import CastError, piece_of, small_batches
from plait._formats.table.rows import Rows


def _origin(position: int) -> Origin:
    return Origin(None, Named(position, f"row {position}"))


class FromArrow(Source):
    name = "from_arrow"

    table: Any
    chosen: Positions | None  # the rows, if not all of them in order
    choice: Choice

    @lazy
    def _form(self) -> dict[Any, Form]:
        return form_of([(field.name, field.type) for field in self.table.schema], self.choice)

    @lazy
    def _rows(self) -> Rows:
        batches = [batch for whole in self.table.to_batches() for batch in small_batches(whole)]
        firsts, pieces = splits_of(list(map(len, batches)))[:-1], []
        for first, batch in zip(firsts.tolist(), batches, strict=True):
            try:
                columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                pieces.append(piece_of(self._form, columns, len(batch), self.choice))
            except CastError as error:
                raise ParseError(error.reason, *_origin(first + error.row), column_name(error.path)) from None
        return Rows(self._form, pieces, firsts, _origin)

    def _length(self) -> int:
        return len(self.table if self.chosen is None else self.chosen)

    def _spec(self) -> Any:
        return spec_of(self._form)

    def parameters(self) -> dict[str, Any]:
        return {"data length": self.length}

    def gather(self, run: Run, epochs: Epochs, positions: Positions) -> Chunk:
        return self._rows.take(positions if self.chosen is None else self.chosen[positions])

    def leaf_lengths(self, run: Run, path: Path, epochs: Epochs, positions: Positions) -> Positions | None:
        return self._rows.lengths(path, positions if self.chosen is None else self.chosen[positions])


def from_arrow(given: Any, columns: Any, fill: Any) -> Node:
    choice, library, chosen = as_choice(columns, fill), type(given).__module__.partition(".")[0], None
    if getattr(sys.modules.get("datasets"), "Dataset", None) in type(given).__mro__:
        if given.format["type"] == "custom":
            raise ValueError(
                "from_arrow reads the table itself, which would leave out this dataset's transform. "
                "Use from_sequence, or with_format(None)."
            )
        # After its own shuffle, select or filter, such a dataset is the whole table and a list of rows.
        table = given.data.table.select(
            given.column_names if given.format["output_all_columns"] else given.format["columns"]
        )
        chosen = None if given._indices is None else given._indices.column(0).to_numpy().astype("int64")
    elif library == "pandas" and hasattr(given, "columns"):
        kept = [name for name in given.columns if choice.wants((str(name),))]
        table = pa.Table.from_pandas(given[kept or list(given.columns)], preserve_index=False)
    elif hasattr(given, "__arrow_c_stream__") or isinstance(given, pa.RecordBatch):
        table = given if isinstance(given, pa.Table) else pa.table(given)
    else:
        raise TypeError(
            "from_arrow takes a table of PyArrow, Polars or pandas, or one split of a Hugging Face dataset, not "
            f"{type(given).__module__}.{type(given).__name__}. For a dict of arrays, use from_tensor_slices."
        )
    return checked(FromArrow(table, chosen, choice), "spec")
