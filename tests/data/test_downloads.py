import functools
import gzip
import hashlib
import io
import re
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from datasets_against_dgl import raw_files
from khop import DGLError, DGLWarning, data


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, body in files.items():
            archive.writestr(name, body)
    return buffer.getvalue()


def tarred(files):
    """A text value is the target of a link."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, body in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(body, str):
                member.type, member.linkname = tarfile.SYMTYPE, body
                archive.addfile(member)
            else:
                member.size = len(body)
                archive.addfile(member, io.BytesIO(body))
    return buffer.getvalue()


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.fixture
def yelp_zip(tmp_path):
    raw_files.fraud(tmp_path, np.random.RandomState(0), "yelp")
    return zipped({"YelpChi.mat": (tmp_path / "YelpChi.mat").read_bytes()})


def test_a_data_set_is_fetched_once_with_progress(server, yelp_zip, capsys):
    server.files["/dataset/FraudYelp.zip"] = yelp_zip
    assert data.FraudYelpDataset()[0].num_nodes() == 50
    assert re.search("Downloading yelp.zip.*100%", capsys.readouterr().err)
    data.FraudYelpDataset(force_reload=True)
    assert len(server.requests) == 1


@pytest.mark.parametrize("way", ["save it as (.*)\\.\n", "so that (.*) exists"])
def test_offline_the_error_says_which_file_to_put_where(way, offline, yelp_zip, tmp_path):
    with pytest.raises(DGLError, match=f"{offline}/dataset/FraudYelp.zip") as caught:
        data.FraudYelpDataset()
    path = tmp_path / re.search(way, str(caught.value))[1]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(yelp_zip if path.name == "yelp.zip" else (tmp_path / path.name).read_bytes())
    assert data.FraudYelpDataset()[0].num_nodes() == 50


def test_an_archive_that_is_cut_short_or_wrong_is_named(offline, root, yelp_zip):
    (root / "yelp.zip").write_bytes(yelp_zip[:-40])
    with pytest.raises(DGLError, match="Cannot extract .*yelp.zip.*\nDelete it"):
        data.FraudYelpDataset()
    (root / "yelp.zip").write_bytes(zipped({"other": b""}))
    with pytest.raises(DGLError, match="yelp.zip does not hold YelpChi.mat"):
        data.FraudYelpDataset()


def test_a_known_checksum_is_enforced(server, root, monkeypatch):
    source = data.sources.SOURCES["bitcoin"]._replace(address="otc.csv.gz")
    monkeypatch.setitem(data.sources.SOURCES, "bitcoin", source)
    server.files["/otc.csv.gz"] = body = gzip.compress(b"1,2,3,0\n2,1,4,3000000\n")
    with pytest.raises(DGLError, match=f"wrong checksum.*\n.*must be {source.sha1}"):
        data.BitcoinOTCDataset()
    assert names_in(root) == []
    right = source._replace(sha1=hashlib.sha1(body).hexdigest())
    monkeypatch.setitem(data.sources.SOURCES, "bitcoin", right)
    assert data.BitcoinOTCDataset()[0].edata["h"].tolist() == [[3]]


def test_a_broken_transfer_is_tried_again_and_never_replaces_a_file(server, root, capsys):
    server.files["/f"], server.broken_answers = b"new" * 1000, 3
    (root / "f").write_bytes(b"old")
    assert data.download(f"{server.url}/f", root, overwrite=False) == str(root / "f")
    with pytest.raises(DGLError, match="Cannot download"):
        data.download(f"{server.url}/f", root, retries=2, log=False)
    assert (names_in(root), (root / "f").read_bytes()) == (["f"], b"old")
    data.download(f"{server.url}/f", root, retries=2, log=False)
    assert ((root / "f").read_bytes(), len(server.requests)) == (b"new" * 1000, 4)
    assert not capsys.readouterr().err.strip()


def test_an_error_page_is_not_saved(server, root):
    with pytest.raises(DGLError, match="404"):
        data.download(f"{server.url}/missing", root)
    assert names_in(root) == []


def test_a_users_builtin_data_set_takes_an_archive_placed_by_hand(offline, root):
    (root / "mine.zip").write_bytes(zipped({"a.txt": b"text"}))
    with pytest.warns(DGLWarning, match="mine.zip is kept"):
        mine = data.DGLBuiltinDataset("mine", f"{offline}/mine.zip")
    assert names_in(root / mine.raw_path) == ["a.txt"]


@pytest.mark.parametrize(("name", "pack"), [("a.zip", zipped), ("a.tar.gz", tarred)])
def test_extracting_merges_into_a_folder(name, pack, tmp_path, root):
    (tmp_path / name).write_bytes(pack({"d/new": b"1"}))
    (root / "d").mkdir()
    (root / "d/old").touch()
    data.extract_archive(tmp_path / name, root, overwrite=False)
    assert names_in(root) == ["d", "d/old"]
    data.extract_archive(tmp_path / name, root)
    assert names_in(root) == ["d", "d/new", "d/old"]


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("a.zip", zipped({"fine": b"", "../outside": b""})),
        ("a.zip", zipped({"..\\outside": b""})),
        ("a.tgz", tarred({"fine": b"", "../outside": b""})),
        ("a.tgz", tarred({"link": "..", "link/outside": b""})),
        ("a.tgz", tarred({"fine": np.random.RandomState(0).bytes(5000)})[:2000]),
        ("a.gz", gzip.compress(b"text" * 100)[:-6]),
        ("a.tgz", tarred({"link": "/tmp"})),
        ("a.tgz", tarred({"d/link": "../../outside"})),
        ("a.tgz", tarred({"link": ".", "link/up": ".."})),
        ("a.rar", b""),
    ],
    ids=range(10),
)
def test_a_bad_archive_leaves_nothing(name, body, root):
    (root / name).write_bytes(body)
    with pytest.raises(DGLError, match=f"Cannot extract .*{name}"):
        data.extract_archive(root / name, root / "out")
    assert names_in(root) == [name]


def test_links_within_a_tar_file_work_without_pythons_filters(root, monkeypatch):
    monkeypatch.delattr(tarfile.TarFile, "extractall")
    (root / "a.tgz").write_bytes(tarred({"e/file": "../d/real", "folder": "d", "d/real": b"1"}))
    data.extract_archive(root / "a.tgz", root / "out")
    assert (root / "out/e/file").read_bytes() == (root / "out/folder/real").read_bytes() == b"1"


def test_callers_that_come_at_once_share_one_download(server, root):
    server.files["/f"] = b"new" * 100_000
    fetch = functools.partial(data.download, f"{server.url}/f", root, overwrite=False, log=False)
    with ThreadPoolExecutor(3) as pool:
        paths = {call.result() for call in [pool.submit(fetch) for _ in range(3)]}
    assert (paths, names_in(root), len(server.requests)) == ({str(root / "f")}, ["f"], 1)
