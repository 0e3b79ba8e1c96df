"""Find the files that make up a table, and open each with the reader of its format."""

import contextlib
import dataclasses
import functools
import glob
import lzma
import os
import re
import urllib.parse
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import pyarrow as pa

from khop.errors import DGLError
from khop.tables import sqlite
from khop.tables.json_lines import JsonLinesPart
from khop.tables.matrix_market import BANNER, MatrixMarketPart
from khop.tables.part import Part
from khop.tables.sheets import sheet_as_csv
from khop.tables.sniffing import sniff
from khop.tables.spec import Table
from khop.tables.text import Opener, TextPart, read_head
from khop.tables.typed import FramePart, ParquetPart

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
_JSON = re.compile(r'\s*(\[\s*)?\{\s*("[^"\r\n]*"\s*:|\})')
_OTHER_FORMAT = re.compile(
    r"\s*(<\?xml|<graphml|<gexf|<!doctype|\*vertices\s|(strict )?(di)?graph( \S+)?\s*[\[{]\s)",
    re.IGNORECASE,
)
_SPARK_NULL = "__HIVE_DEFAULT_PARTITION__"


class Source(NamedTuple):
    """A file, or else a ``frame``."""

    name: str
    opener: Opener | None
    keys: dict[str, str]
    """The values that ``key=value`` folders give to all its rows."""
    frame: Any = None
    size: int = 1
    """How many bytes ``opener`` gives."""


def find_sources(given: Any) -> list[Source]:
    """Return what a path, a folder, a pattern, a data frame or a list of those stands for."""
    if isinstance(given, list | tuple):
        return [source for one in given for source in find_sources(one)]
    if not isinstance(given, str | os.PathLike):
        return [Source(f"the {type(given).__name__}", None, {}, given)]
    path = Path(given)
    if path.is_file():
        return _in_file(path, ())
    if path.is_dir():
        root, matches = path, [path]
    else:
        root = next((up for up in path.parents if up.is_dir()), Path())
        pattern = os.path.join(glob.escape(str(root)), path.relative_to(root))
        matches = [Path(match) for match in glob.glob(pattern, recursive=True)]
    files = {file for match in matches for file in _files_under(match)}
    parts = {file: file.relative_to(root).parts for file in files}
    sources = [
        source
        for file in sorted(files, key=in_counting_order)
        if not _is_bookkeeping(parts[file])
        for source in _in_file(file, parts[file][:-1])
    ]
    if not sources:
        lack = "it holds no table" if matches else "there is no such file"
        raise DGLError(f"Cannot read {given}: {lack}.")
    return sources


def _files_under(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
        return
    if (path / "_delta_log").exists() or (path / ".hoodie").exists():
        raise DGLError(f"{path} also holds a table's deleted rows. Export it as Parquet first.")
    for entry in path.iterdir():
        if not _is_bookkeeping([entry.name]):
            yield from _files_under(entry)


def _is_bookkeeping(names: Sequence[str]) -> bool:
    """Say whether a path is one such as ``_SUCCESS``, ``.part-0.crc`` or ``__MACOSX/a.csv``."""
    return any(name.startswith(".") or (name.startswith("_") and "=" not in name) for name in names)


def in_counting_order(path: Any) -> list[Any]:
    """Sort "part-2" before "part-10"."""
    pieces = re.split(r"(\d+)", str(path))
    return [[int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], str(path)]


def _in_file(path: Path, folders: Sequence[str]) -> list[Source]:
    if path.suffix.lower() != ".zip":
        opener = functools.partial(pa.OSFile, str(path))
        return [Source(str(path), opener, _keys(folders), size=path.stat().st_size)]
    try:
        with zipfile.ZipFile(path) as archive:
            members = {x.filename: x.file_size for x in archive.infolist() if not x.is_dir()}
    except (OSError, zipfile.BadZipFile) as error:
        raise DGLError(f"Cannot read {path}: {error}") from None
    return [
        Source(
            f"{path}/{member}",
            functools.partial(_open_member, path, member),
            _keys([*folders, *PurePath(member).parts[:-1]]),
            size=members[member],
        )
        for member in sorted(members, key=in_counting_order)
        if not _is_bookkeeping(PurePath(member).parts)
    ]


def _keys(folders: Sequence[str]) -> dict[str, str]:
    pairs = (map(urllib.parse.unquote, name.split("=", 1)) for name in folders if "=" in name)
    return {key: "" if value == _SPARK_NULL else value for key, value in pairs}


@contextlib.contextmanager
def _open_member(path: Path, member: str) -> Iterator[Any]:
    with zipfile.ZipFile(path) as archive:
        try:
            file = archive.open(member)
        except RuntimeError as error:  # A password, or an unknown compression.
            raise DGLError(str(error)) from None
        with file:
            yield file


@contextlib.contextmanager
def _decompressed(opener: Opener, suffix: str) -> Iterator[Any]:
    with opener() as raw:
        if suffix == ".xz":
            with lzma.open(raw) as stream:
                yield stream
        else:
            yield pa.input_stream(raw, _CODECS.get(suffix))


def open_part(source: Source, table: Table, earlier: list[str] | None) -> Part | None:
    """Return the reader of a source, or ``None`` if it is empty.

    Args:
        earlier: The header of the table's first file, if this is a later one.
    """
    suffix, notes = PurePath(source.name).suffix.lower(), list[str]()
    if table.sheet is not None and suffix not in (".xlsx", ".xlsm"):
        raise DGLError('"sheet" is only for an Excel workbook.')
    magic = b""
    if source.opener is not None:
        with source.opener() as raw:
            magic = raw.read(len(sqlite.MAGIC))
    if magic == sqlite.MAGIC:
        return sqlite.SqlitePart(source.name, table.table)
    if table.table is not None:
        raise DGLError('"table" is only for a SQLite file.')
    if source.opener is None:
        return FramePart(source.frame)
    if magic.startswith(b"PAR1"):
        return ParquetPart(source.opener)
    opener: Opener = functools.partial(_decompressed, source.opener, suffix)
    if suffix in (".xlsx", ".xlsm"):
        text, notes = sheet_as_csv(source.opener, table.sheet)
        opener = functools.partial(pa.BufferReader, text)
        table = dataclasses.replace(table, separator=",", quotes=True, encoding="utf-8")
    elif suffix in (".xls", ".ods", ".tar", ".tgz", ".7z", ".rar") or ".tar." in source.name[-9:]:
        raise DGLError("this format is not read. Unpack it, or save it as CSV or .xlsx.")
    head = read_head(opener, table.encoding)
    if BANNER.match(head):
        return MatrixMarketPart(opener, table, head)
    if _JSON.match(head):
        return JsonLinesPart(opener, table.encoding)
    if _OTHER_FORMAT.match(head):
        raise DGLError("it is no table. Read it with NetworkX, and use from_networkx.")
    if head.count("\0", 0, 20) > 2:
        raise DGLError('it is no text in this encoding. Pass its "encoding".')
    if (dialect := sniff(head, table, earlier)) is None:
        return None
    return TextPart(opener, table, dialect._replace(notes=[*notes, *dialect.notes]))
