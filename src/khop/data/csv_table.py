"""One file of a ``CSVDataset``: its id columns, and the features that the others hold."""

import json
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from khop.errors import DGLError, DGLWarning
from khop.tables import EdgeTable, NodeTable, cells, naming
from khop.tables.rows import Rows

Parser = Callable[[Any], dict[str, Any]]
_ITEM = r"[^\[\](),\s]+"
# Digits with a decimal comma or marks between thousands.
_LOCAL_NUMBER = r"^[-+]?(\d+|\d{1,3}([.,]\d{3})+)([.,]\d+)?$"
_ADVICE_ON_IMPORT = r" (If [\w ]+, import|Importing) with (quotes|short_rows)=[\w ]+\."


class CSVTable:
    """The rows of a file, as text. ``ids`` are the columns that ``id_fields`` name."""

    def __init__(
        self, path: Path, separator: str | None, id_fields: list[str], graph_field: str | None
    ) -> None:
        options: dict[str, Any] = {"separator": separator, "header": True}
        try:
            self._rows = Rows(
                EdgeTable(path, src=id_fields[0], dst=id_fields[1], **options)
                if len(id_fields) == 2
                else NodeTable(path, id=id_fields[0], **options)
            )
            names, batches = self._rows.names, [columns for _, columns in self._rows]
        except DGLError as error:  # There are no such options in meta.yaml.
            message = re.sub(_ADVICE_ON_IMPORT, "", str(error))
            raise DGLError(message.replace('Pass its "encoding"', "Save it as UTF-8")) from None
        self.path, self._guessed_separator = path, separator is None
        self._columns = [
            pa.concat_arrays(
                [batch[index].cast(pa.large_string()).fill_null("") for batch in batches]
                or [pa.array([], pa.large_string())]
            )
            for index in range(len(names))
        ]
        self.count, self.id_columns = self._rows.count, self._rows.id_columns
        graph_name = naming.normal_name(graph_field or "")
        self.graph_column = names.index(graph_name) if graph_name in names else None

    def error(self, row: int, column: int, problem: str) -> DGLError:
        """Return the error for a cell, with its text before the problem."""
        return self._rows.error(row, column, f"{self._columns[column][row].as_py()!r} {problem}")

    def ids(self, column: int) -> tuple[list[str], np.ndarray]:
        """Return the distinct ids of a column, and each row's place (rows,) among them."""
        coded = self._converted(column, cells.as_ids).dictionary_encode()
        return coded.dictionary.to_pylist(), coded.indices.to_numpy()

    def features(self, parser: Parser | None) -> dict[str, torch.Tensor]:
        """Return features (rows, ...) of the other columns. A parser gets them as a DataFrame."""
        used = (*self.id_columns, self.graph_column)
        names = {
            index: name or f"Unnamed: {index}"
            for index, name in enumerate(self._rows.header)
            if index not in used
        }
        if parser is not None:
            import pandas

            columns = {name: self._for_pandas(index) for index, name in names.items()}
            values = parser(pandas.DataFrame(columns, index=range(self.count)))
        else:
            values = {}
            for index, name in names.items():
                if name.startswith("Unnamed: ") or index in self._rows.row_numbers:
                    message = f"{self.path}: column {index + 1} has no name, and is left out."
                    warnings.warn(message, DGLWarning, stacklevel=2)
                else:
                    values[name] = self._converted(index, self._numbers_or_vectors)
        return {name: self._tensor(name, value) for name, value in values.items()}

    def _tensor(self, name: str, values: Any) -> torch.Tensor:
        try:
            tensor = values if torch.is_tensor(values) else torch.tensor(np.array(values))
        except (TypeError, ValueError) as error:
            raise DGLError(f"{self.path}: the parser's {name!r} is no tensor: {error}") from None
        if tensor.shape[:1] != (self.count,):
            raise DGLError(f"{self.path} has {self.count} rows, but {name!r} is {tensor.shape}.")
        return tensor.float() if tensor.dtype == torch.float64 else tensor

    def _converted(self, column: int, convert: Callable[[Any], Any]) -> Any:
        try:
            return convert(self._columns[column])
        except cells.BadCellError as error:
            raise self._rows.error(error.index, column, error.problem) from None

    def _for_pandas(self, column: int) -> Any:
        text = self._columns[column]
        try:
            return _scalars(text)
        except cells.BadCellError:
            return cells.as_categories(text).to_pandas()

    def _numbers_or_vectors(self, text: Any) -> np.ndarray:
        if not len(text) or not re.search(r"[\[(,]", text[0].as_py()):
            return _scalars(text)
        if pc.all(pc.match_substring_regex(text, _LOCAL_NUMBER)).as_py():
            problem = f"{text[0].as_py()!r} may be a number or a vector"
            advice = "write numbers with only a decimal point, and vectors in brackets."
            if self._guessed_separator and self._rows.separator != ",":
                raise cells.BadCellError(0, f"{problem}; {advice}")
            # DGL reads this file, and takes such cells for vectors.
            message = f"{self.path}: {problem}, and is read as a vector; {advice}"
            warnings.warn(message, DGLWarning, stacklevel=2)
        return _vectors(text)


def _scalars(text: Any) -> np.ndarray:
    if not len(text):
        return np.empty(0)
    if text[0].as_py().lower() in ("true", "false"):
        return cells.as_booleans(text)
    try:
        return cells.as_numbers(text, ".")
    except cells.BadCellError as error:
        raise cells.BadCellError(error.index, f"{error.problem} Text needs a parser.") from None


def _vectors(text: Any) -> np.ndarray:
    """Return the values (rows, ...) of cells such as "1, 2" and "[[1, 2], [3, 4]]"."""
    outlines = pc.replace_substring_regex(text, _ITEM, "0")
    shapes = {outline: _shape(outline) for outline in pc.unique(outlines).to_pylist()}
    shape = shapes[outlines[0].as_py()]
    for outline, own in shapes.items():
        if own is None or own != shape:
            row = pc.index(outlines, outline).as_py()
            wanted = "a vector" if shape is None else f"of the first row's shape {shape}"
            raise cells.BadCellError(row, f"{text[row].as_py()[:80]!r} is not {wanted}.")
    assert shape is not None
    items = pc.split_pattern_regex(text, r"[\[\](),\s]+").flatten()
    items = items.filter(pc.not_equal(items, ""))
    try:
        return _scalars(items).reshape(len(text), *shape)
    except cells.BadCellError as error:
        raise cells.BadCellError(error.index // int(np.prod(shape)), error.problem) from None


def _shape(outline: str) -> tuple[int, ...] | None:
    """Return the shape of a cell whose items are all 0. Spaces separate too, as NumPy prints."""
    listed = re.sub(r"(?<=[0\]])\s+(?=[0\[])", ",", outline.replace("(", "[").replace(")", "]"))
    try:
        parts = json.loads(re.sub(r",\s*\]", "]", f"[{listed}]"))
        return np.shape(parts[0] if len(parts) == 1 and isinstance(parts[0], list) else parts)
    except (ValueError, RecursionError):
        return None
