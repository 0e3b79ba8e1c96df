"""Fetch files, and say where to put one by hand when that fails."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from khop.errors import DGLError, DGLWarning
from khop.io.claims import NoRoomError, claimed
from khop.io.files import PathLike, replacing

_CHUNK_BYTES = 1 << 16


def get_download_dir() -> str:
    """Return the folder of data sets: ``$DGL_DOWNLOAD_DIR``, or else ``~/.dgl``."""
    folder = os.path.expanduser(os.environ.get("DGL_DOWNLOAD_DIR") or os.path.join("~", ".dgl"))
    with contextlib.suppress(OSError):  # Only a later write needs it, and will say so.
        os.makedirs(folder, exist_ok=True)
    return folder


def repository_url(file_url: str, server: str = "https://data.dgl.ai") -> str:
    """Return the address of a file on DGL's server, or on the mirror that ``$DGL_REPO`` names."""
    return f"{(os.environ.get('DGL_REPO') or server).removesuffix('/')}/{file_url}"


def sha1_of(filename: PathLike) -> str:
    """Return a file's SHA-1 in hexadecimal."""
    import pooch

    return pooch.file_hash(filename, "sha1")


def check_sha1(filename: PathLike, sha1_hash: str) -> bool:
    """Say whether a file has the SHA-1 that is given in hexadecimal."""
    return sha1_of(filename) == sha1_hash.lower()


def download(
    url: str,
    path: PathLike | None = None,
    overwrite: bool = True,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
    log: bool = True,
) -> str:
    """Fetch a file and return its path. It appears only when it is whole.

    If the server is out of reach but the file is there already, that is used, with a warning.

    Args:
        path: The file to write, or a folder to put it in; by default the current one.
        overwrite: Fetch the file even if it is there and has the right checksum.
        sha1_hash: The SHA-1 that the file must have.
        retries: How often to try; at least once.
        verify_ssl: Check the server's certificate.
        log: Show progress.
    """
    import requests

    if retries < 0:
        raise DGLError(f'"retries" cannot be negative, but is {retries}.')
    target = _target(url, path)
    present = _is_present(target, sha1_hash)
    if present and not overwrite:
        return target
    for _ in range(max(retries, 1)):
        try:
            # All ranks of a job may come here at once, and one download serves them.
            with claimed(Path(target).resolve(), wait=True):
                if overwrite or not _is_present(target, sha1_hash):
                    _fetch(url, target, sha1_hash, verify_ssl, log)
        except NoRoomError:
            raise
        except (OSError, DGLError) as error:
            failure = error
        else:
            return target
    if present and isinstance(failure, requests.ConnectionError | requests.Timeout):
        warnings.warn(f"Cannot reach {url}, so {target} is kept.", DGLWarning, stacklevel=2)
        return target
    checksum = f" Its SHA-1 must be {sha1_hash}." if sha1_hash else ""
    raise DGLError(
        f"Cannot download {url}: {failure}\n"
        f"Fetch it another way and save it as {os.path.abspath(target)}.{checksum}"
    )


def _is_present(target: str, sha1_hash: str | None) -> bool:
    return os.path.isfile(target) and (not sha1_hash or check_sha1(target, sha1_hash))


def _target(url: str, path: PathLike | None) -> str:
    target = "" if path is None else os.path.expanduser(path)
    if target and not os.path.isdir(target):
        return target
    if not (name := url.rpartition("/")[2]):
        raise DGLError(f'{url} does not end in a file name, so "path" must give one.')
    return os.path.join(target, name)


def _fetch(url: str, target: str, sha1_hash: str | None, verify_ssl: bool, log: bool) -> None:
    import pooch

    with replacing(target) as file, _progress_bar(os.path.basename(target), log) as bar:
        pooch.HTTPDownloader(bar, _CHUNK_BYTES, verify=verify_ssl)(url, file, None)
        file.flush()
        if sha1_hash and not check_sha1(file.name, sha1_hash):
            raise DGLError("what the server sent has the wrong checksum.")


@contextlib.contextmanager
def _progress_bar(name: str, shown: bool) -> Iterator["_Bar"]:
    from rich import console, markup, progress

    columns = (*progress.Progress.get_default_columns(), progress.DownloadColumn())
    stderr = console.Console(stderr=True, quiet=not shown)
    with progress.Progress(*columns, console=stderr, disable=not shown) as display:
        yield _Bar(display, display.add_task(f"Downloading {markup.escape(name)}", total=None))


class _Bar:
    """A Rich progress bar with the methods that Pooch calls."""

    def __init__(self, display: Any, task: Any) -> None:
        self._display, self._task, self.total = display, task, 0

    def update(self, count: int) -> None:
        self._display.update(self._task, advance=count, total=self.total or None)

    def reset(self) -> None:
        self._display.update(self._task, completed=0)

    def close(self) -> None:
        self._display.refresh()
