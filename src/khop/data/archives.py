"""Unpack archives so that nothing lands outside the folder, and a failure leaves nothing."""

import gzip
import os
import posixpath
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from khop.errors import DGLError
from khop.io.claims import NoRoomError, draft_of
from khop.io.files import PathLike

# RuntimeError is how zipfile reports a password or a compression that it does not know.
_UNREADABLE = (
    OSError,
    OverflowError,
    EOFError,
    RuntimeError,
    zlib.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    DGLError,
)


def extract_archive(file: PathLike, target_dir: PathLike, overwrite: bool = True) -> None:
    """Unpack a .zip, .tar, .tar.gz, .tgz or .gz file. Members that lead outside are refused.

    Args:
        overwrite: If false, do nothing when ``target_dir`` exists.
    """
    target = Path(target_dir).resolve()
    if target.exists() and not overwrite:
        return
    try:
        # Inside a folder that exists, which may be a disk of its own.
        with draft_of(target / "archive" if target.exists() else target) as unpacked:
            unpacked.mkdir()
            _unpack(Path(file), unpacked)
            _move(unpacked, target)
    except NoRoomError:
        raise
    except _UNREADABLE as error:
        raise DGLError(f"Cannot extract {file}: {error}") from None


def _unpack(file: Path, folder: Path) -> None:
    if file.name.endswith((".tar", ".tar.gz", ".tgz")):
        with tarfile.open(file) as tar:
            _unpack_tar(tar, folder)
    elif file.suffix == ".gz":
        with gzip.open(file) as packed, open(folder / file.stem, "wb") as plain:
            shutil.copyfileobj(packed, plain)
    elif file.suffix == ".zip":
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                _place(folder, name)
            archive.extractall(folder)
    else:
        raise DGLError("its name must end in .zip, .tar, .tar.gz, .tgz or .gz.")


def _unpack_tar(tar: tarfile.TarFile, folder: Path) -> None:
    """Not ``extractall``, whose filters older versions of Python 3.10 and 3.11 lack."""
    links = {}
    for member in tar:
        path = _place(folder, member.name)
        (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
        if member.issym() or member.islnk():
            start = posixpath.dirname(member.name) if member.issym() else ""
            links[path] = _place(folder, posixpath.normpath(f"./{start}/{member.linkname}"))
            if member.linkname.startswith("/"):
                raise DGLError(f"{member.name!r} is a link that leads outside the destination.")
        elif member.isfile() and (packed := tar.extractfile(member)):
            with open(path, "wb") as plain:
                shutil.copyfileobj(packed, plain)
            path.chmod(member.mode & 0o755 | 0o600)
            os.utime(path, (member.mtime, member.mtime))
        elif not member.isdir():
            raise DGLError(f"{member.name!r} is neither a file, a folder nor a link.")
    # Last, so that nothing is written through a link. Windows lets few users make symbolic ones.
    for path, source in links.items():
        if source.is_file():
            os.link(source.resolve(), path)
        else:
            path.symlink_to(os.path.relpath(source, path.parent), target_is_directory=True)


def _place(folder: Path, name: str) -> Path:
    path = folder / name.lstrip("/")
    # The second splits at both kinds of slash.
    if not path.is_relative_to(folder) or ".." in PureWindowsPath(name).parts:
        raise DGLError(f"{name!r} would be extracted outside the destination.")
    return path


def _move(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir() and not source.is_symlink():
        for child in list(source.iterdir()):
            _move(child, target / child.name)
    else:
        os.replace(source, target)
