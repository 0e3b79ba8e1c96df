"""Write a table in pieces, as CSV or Parquet."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from torch import Tensor

from khop.errors import DGLError
from khop.io.claims import claimed
from khop.io.files import replacing
from khop.tables.cells import is_text

_SUFFIXES = (".csv", ".parquet")
_FORMULA = r"^(\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r\n])"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@contextlib.contextmanager
def claimed_tables(paths: Iterable[Path | None], overwrite: bool) -> Iterator[None]:
    """Check that tables may be written to those ``paths`` that are given, and keep others off."""
    with contextlib.ExitStack() as stack:
        for path in filter(None, paths):
            stack.enter_context(claimed(path.resolve()))
            check_target(path, overwrite, _SUFFIXES)
        yield


def check_target(path: Path, overwrite: bool, suffixes: tuple[str, ...]) -> None:
    """Raise unless a file with one of ``suffixes`` may be written to ``path``."""
    if path.suffix.lower() not in suffixes:
        raise DGLError(f"The name {path} must end in {' or '.join(suffixes)}.")
    if path.exists() and not overwrite:
        raise DGLError(f"{path} already exists. Pass --overwrite to replace it.")


def write_table(path: Path, pieces: Iterable[Any], raw_text: bool) -> int:
    """Write one or more pieces, each of which has the same columns, and count the rows."""
    is_csv, count = path.suffix.lower() == ".csv", 0
    tables: Iterator[pa.Table] = map(pa.table, pieces)
    if is_csv and not raw_text:
        tables = map(_without_formulas, tables)
    first = next(tables)
    kind = pa.csv.CSVWriter if is_csv else pa.parquet.ParquetWriter
    with replacing(path) as file, contextlib.closing(kind(file, first.schema)) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
            count += len(table)
    return count


def embedding_columns(rows: Tensor) -> dict[str, Any]:
    """Return ``rows`` (K, W) as the output's columns."""
    return {f"embedding_{at}": row for at, row in enumerate(rows.T.contiguous().cpu().numpy())}


def _without_formulas(table: pa.Table) -> pa.Table:
    columns = [_as_text(cells) if is_text(cells) else cells for cells in table.columns]
    return pa.table(columns, names=table.column_names)


def _as_text(cells: Any) -> Any:
    """Put an apostrophe before what a spreadsheet would run."""
    is_formula, is_number = (pc.match_substring_regex(cells, form) for form in (_FORMULA, _NUMBER))
    quoted = pc.binary_replace_slice(cells, 0, 0, "'")
    return pc.if_else(pc.and_not(is_formula, is_number), quoted, cells)
