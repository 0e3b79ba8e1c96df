"""Where each data set's files come from. An address also names its folder, so none may change."""

import os
import zipfile
from pathlib import Path
from typing import NamedTuple

from khop.data.archives import extract_archive
from khop.data.downloads import download, repository_url
from khop.errors import DGLError
from khop.io.files import PathLike


class Source(NamedTuple):
    """One download. ``{name}`` in a field stands for the data set's name."""

    address: str
    """A URL, or a path on DGL's server."""
    proof: str
    """A file of the unpacked folder, which shows that there is nothing left to fetch."""
    saved_as: str | None = None
    """What DGL calls the download, where that is not the end of its address."""
    sha1: str | None = None
    loose: bool = False
    """The files lie beside the data set's folder, not in it."""
    moved_to: str | None = None
    """Where DGL puts the proof after unpacking."""
    rival: str | None = None
    """A file in another data set's archive, which DGL saves under the same name."""

    def url(self, name: str) -> str:
        """Return the URL of a data set."""
        address = self.address.format(name=name)
        return address if "://" in address else repository_url(address)

    def proof_in(self, folder: PathLike, name: str) -> Path:
        """Return where the proof is, or would be, given the data set's folder."""
        home = Path(folder).parent if self.loose else Path(folder)
        if self.moved_to and os.path.isfile(home / self.moved_to):
            return home / self.moved_to
        return home / self.proof.format(name=name)

    def is_in(self, folder: PathLike, name: str) -> bool:
        """Say whether a folder holds the data set."""
        return os.path.isfile(self.proof_in(folder, name))

    def fetch(self, url: str, folder: Path, name: str) -> None:
        """Fill ``folder``, from an archive beside it if there is one."""
        url, home = url.strip(), folder.parent if self.loose else folder
        file_name, proof = self.saved_as or url.rpartition("/")[2], self.proof.format(name=name)
        if file_name == proof:
            download(url, home / proof, overwrite=False, sha1_hash=self.sha1)
            return
        by_hand = f"Or unpack it so that {home / proof} exists."
        if self.rival and _holds(folder.parent / file_name, self.rival):
            file_name = f"{folder.name}.zip"
        try:
            archive = download(url, folder.parent / file_name, False, self.sha1)
        except DGLError as error:
            raise DGLError(f"{error}\n{by_hand}") from None
        try:
            extract_archive(archive, home)
        except DGLError as error:
            raise DGLError(f"{error}\nDelete it to fetch {url} again. {by_hand}") from None
        if not self.is_in(folder, name):
            raise DGLError(f"{archive} does not hold {proof}. Replace it with {url}.")


def _holds(archive: Path, member: str) -> bool:
    return zipfile.is_zipfile(archive) and zipfile.Path(archive, member).exists()


def dropbox(key: str, file_name: str, indent: int = 12) -> str:
    """Return an address with the blanks that DGL leaves around it, which count in its hash."""
    margin = "\n" + " " * indent
    return f"{margin}https://www.dropbox.com/s/{key}/{file_name}?dl=1{margin}"


def _on_dropbox(key: str, file_name: str) -> Source:
    return Source(dropbox(key, file_name), file_name, saved_as=file_name)


_ZIP = "dataset/{name}.zip"
SOURCES = {
    "amazon": Source("dataset/FraudAmazon.zip", "Amazon.mat", saved_as="amazon.zip"),
    "benchmark": Source(_ZIP, "{name}.npz"),
    "bitcoin": Source(
        "https://snap.stanford.edu/data/soc-sign-bitcoinotc.csv.gz",
        "bitcoinotc.csv",
        saved_as="bitcoinotc.csv.gz",
        sha1="c14281f9e252de0bd0b5f1c6e2bae03123938641",
    ),
    "gin": Source(
        "https://raw.githubusercontent.com/weihua916/powerful-gnns/master/dataset.zip",
        "dataset/{name}/{name}.txt",
        saved_as="GINDataset.zip",
    ),
    "heterophilous": Source(
        "https://github.com/yandex-research/heterophilous-graphs/raw/main/data/{name}.npz",
        "{name}.npz",
    ),
    "knowledge": Source("dataset/{name}.tgz", "train.txt"),
    "planetoid": Source(_ZIP, "ind.{name}.graph"),
    "ppi": Source(_ZIP, "train_graph.json"),
    "rdf": Source("dataset/rdf/{name}.zip", "trainingSet.tsv"),
    "reddit": Source(_ZIP, "reddit_data.npz"),
    "tu": Source("https://www.chrsmrrs.com/graphkerneldatasets/{name}.zip", "{name}/{name}_A.txt"),
    "yelp": Source("dataset/FraudYelp.zip", "YelpChi.mat", "yelp.zip", rival="adj_full.npz"),
    "ba2motif": Source("dataset/BA-2motif.pkl", "{name}.pkl", "BA-2motifs.pkl", loose=True),
    "cluster": Source("dataset/SBM_CLUSTER.zip", "CLUSTER_train.bin", saved_as="cluster.zip"),
    "cora_binary": Source(_ZIP, "graphs.txt"),
    "gdelt": Source("dataset/gdelt.zip", "train.txt", saved_as="GDELT.zip"),
    "geom_gcn": Source(_ZIP, "out1_graph_edges.txt"),
    "gossipcop": Source("dataset/FakeNewsGOS.zip", "A.txt", saved_as="gossipcop.zip"),
    "graphsaint": Source(_ZIP, "adj_full.npz", rival="YelpChi.mat"),
    "icews18": Source("dataset/icews18.zip", "train.txt", saved_as="ICEWS18.zip"),
    "movielens": Source(_ZIP, "{name}/movie_feat.pkl", loose=True),
    "pattern": Source("dataset/SBM_PATTERN.zip", "SBM_PATTERN_train.bin", saved_as="pattern.zip"),
    "Peptides-func": _on_dropbox("ol2v01usvaxbsr8", "peptide_multi_class_dataset.csv.gz"),
    "Peptides-func split": _on_dropbox(
        "j4zcnx2eipuo0xz", "splits_random_stratified_peptide.pickle"
    ),
    "Peptides-struc": _on_dropbox("464u3303eu2u4zp", "peptide_structure_dataset.csv.gz"),
    "Peptides-struc split": _on_dropbox(
        "9dfifzft1hqgow6", "splits_random_stratified_peptide_structure.pickle"
    ),
    "politifact": Source("dataset/FakeNewsPOL.zip", "A.txt", saved_as="politifact.zip"),
    "qm7b": Source(
        "http://deepchem.io.s3-website-us-west-1.amazonaws.com/datasets/qm7b.mat",
        "qm7b.mat",
        sha1="4102c744bb9d6fd7b40ac67a300e49cd87e28392",
        loose=True,
    ),
    "qm9": Source("dataset/qm9_eV.npz", "qm9_eV.npz", loose=True),
    "qm9_edge": Source("dataset/qm9_edge.npz", "qm9_edge.npz", loose=True),
    "sst": Source(_ZIP, "vocab.txt"),
    "wikics": Source(_ZIP, "data.json"),
    "zinc": Source("dataset/ZINC12k.zip", "ZincDGL_train.bin", saved_as="zinc.zip"),
}
