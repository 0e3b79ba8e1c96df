"""Read tables whose columns have types: Parquet files and data frames."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from khop.errors import DGLError
from khop.tables.part import Batch, Part, check_width
from khop.tables.text import Opener

_BATCH_CELLS, _BATCH_BYTES = 1 << 21, 1 << 26


class _TypedPart(Part):
    def __init__(self, schema: pa.Schema, count: int) -> None:
        check_width(len(schema), 1)
        super().__init__(schema.names)
        self.count = count
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        # pandas stores an index of evenly spaced numbers as its bounds alone.
        self._ranges = [
            entry
            for entry in index
            if isinstance(entry, dict)
            and entry["name"] not in (None, *self.header)
            and len(range(entry["start"], entry["stop"], entry["step"])) == count
        ]
        added = [str(entry["name"]) for entry in self._ranges]
        self.header += added
        self.row_labels = [
            place
            for place, name in enumerate(self.header)
            if name in (*index, *added, "__index_level_0__", "Unnamed: 0")
        ]

    def _numbered(self, batches: Iterable[pa.RecordBatch]) -> Iterator[Batch]:
        done = 0
        for batch in batches:
            # Arrow 17's if_else garbles text that is a slice of a longer array.
            columns = [_plain(pa.concat_arrays([x]) if x.offset else x) for x in batch.columns]
            for entry in self._ranges:
                places = np.arange(done, done + len(batch))
                columns.append(pa.array(entry["start"] + entry["step"] * places))
            yield Batch(range(done + 1, done + len(batch) + 1), columns)
            done += len(batch)


class ParquetPart(_TypedPart):
    """A Parquet file."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        with opener() as raw:
            file = _open_parquet(raw)
            check_width(file.metadata.num_columns, 1)
            super().__init__(file.schema_arrow, file.metadata.num_rows)

    def batches(self) -> Iterator[Batch]:
        """Yield all the rows."""
        with self._opener() as raw:
            file = _open_parquet(raw)
            cells = sum(
                file.metadata.row_group(group).column(column).num_values
                for group in range(file.num_row_groups)
                for column in range(file.metadata.num_columns)
            )
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            nbytes = sum(group.total_byte_size for group in groups)
            size = _batch_rows(file.metadata.num_rows, cells, nbytes)
            yield from self._numbered(file.iter_batches(size))


class FramePart(_TypedPart):
    """A table of pandas, Polars or Arrow."""

    def __init__(self, frame: Any) -> None:
        check_width(len(getattr(frame, "columns", ())), 1)
        try:
            # Through Arrow's general protocol Polars gives string views, which few kernels take.
            self._table = pa.table(frame.to_arrow() if hasattr(frame, "to_arrow") else frame)
        except (TypeError, ValueError, OverflowError) as error:
            raise DGLError(
                f"this {type(frame).__name__} is no path, and no table that Arrow takes: {error}"
            ) from None
        super().__init__(self._table.schema, len(self._table))

    def batches(self) -> Iterator[Batch]:
        """Yield all the rows."""
        size = _batch_rows(
            len(self._table), len(self._table) * len(self.header), self._table.nbytes
        )
        return self._numbered(self._table.to_batches(size))


def _batch_rows(rows: int, cells: int, nbytes: int) -> int:
    """Bound a batch by its bytes too, since cells of text may be long."""
    return max(1, min(_BATCH_CELLS * rows // max(1, cells), _BATCH_BYTES * rows // max(1, nbytes)))


def _open_parquet(raw: Any) -> Any:
    # Spark's times, if read as nanoseconds, wrap around outside the years 1677 to 2262.
    # Arrow's buffering ahead would hold the whole file in memory.
    return pa.parquet.ParquetFile(raw, coerce_int96_timestamp_unit="us", pre_buffer=False)


def _plain(cells: Any) -> Any:
    if pa.types.is_dictionary(cells.type):
        return _plain(cells.dictionary).take(cells.indices)
    return cells.cast(pa.large_string()) if pa.types.is_string_view(cells.type) else cells
