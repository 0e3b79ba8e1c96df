"""Turn a sheet of an Excel workbook into CSV, so that it is read by the same rules."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

from khop.errors import DGLError
from khop.tables.text import Opener


def sheet_as_csv(opener: Opener, name: str | None) -> tuple[bytes, list[str]]:
    """Return the named sheet or else the first with cells, and what to tell the user."""
    with _sheets(opener) as filled:
        return _chosen_sheet(filled, name)


def filled_sheets(opener: Any) -> list[str]:
    """Return the names of the sheets that have cells."""
    with _sheets(opener) as filled:
        return list(filled)


@contextlib.contextmanager
def _sheets(opener: Opener) -> Iterator[dict[str, Any]]:
    import openpyxl

    with opener() as raw, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of styles and extensions, which hold no data.
        try:
            book = openpyxl.load_workbook(io.BytesIO(raw.read()), read_only=True, data_only=True)
            with contextlib.closing(book):
                for sheet in book.worksheets:
                    # Some programs declare wrong ones, which would cut rows off.
                    sheet.reset_dimensions()
                yield {one.title: one for one in book.worksheets if any(map(_cells, one.values))}
        except (KeyError, TypeError, ValueError, IndexError, SyntaxError) as error:
            raise DGLError(f"it is not a sound Excel workbook: {error}") from None


def _chosen_sheet(filled: dict[str, Any], name: str | None) -> tuple[bytes, list[str]]:
    if name is not None and name not in filled:
        raise DGLError(f"it has no sheet {name!r} with cells, only {list(filled)}.")
    if not filled:
        return b"", []
    title = next(iter(filled)) if name is None else name
    rows = [(",".join(cells), len(cells)) for cells in map(_cells, filled[title].values)]
    width = max(count for _, count in rows)
    text = "".join(f"{line}{',' * (width - count) if count else ''}\n" for line, count in rows)
    note = f'of the sheets {list(filled)} only the first is read. Choose with "sheet".'
    return text.encode(), [note] if name is None and len(filled) > 1 else []


def _cells(values: tuple[Any, ...]) -> list[str]:
    cells = ["" if value is None else '"' + str(value).replace('"', '""') + '"' for value in values]
    while cells and not cells[-1]:
        cells.pop()
    return cells
