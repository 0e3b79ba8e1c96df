"""The Stanford Sentiment Treebank (Socher et al., 2013): a bracketed tree on each line."""

import collections
import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from khop.core import DGLGraph
from khop.data.builtin import (
    GraphList,
    as_tensor,
    one_of,
)
from khop.data.dataset import Transform
from khop.data.edge_lists import graph_of
from khop.data.text_files import read_lines
from khop.errors import DGLError, DGLWarning
from khop.io.files import PathLike

_PIECE = re.compile(r"\(\s*(\d+)\s*([^\s()]*)[^()]*|\)\s*")
_GLOVE_WIDTH = 300


class SSTDataset(GraphList):
    """Parse trees, with an edge from each node to its parent. The root is node 0.

    "y" (N,) is a phrase's sentiment, from 0 to 4. At a leaf "mask" (N,) is 1, and "x" (N,) is the
    word's id. Other nodes, and unknown words, have -1.

    Args:
        mode: "train", "dev", "test" or "tiny".
        glove_embed_file: GloVe's text file, from which "train" fills ``pretrained_emb``.
        vocab_file: A word on each line, in place of the treebank's own list.

    Attributes:
        vocab: The id of each word.
        pretrained_emb: GloVe's vectors (V, D), small random ones for words it lacks; or ``None``.
    """

    PAD_WORD = UNK_WORD = -1
    _kept = ("vocab", "pretrained_emb")
    num_classes = 5

    def __init__(
        self,
        mode: str = "train",
        glove_embed_file: PathLike | None = None,
        vocab_file: PathLike | None = None,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        self.mode = one_of(mode, ("train", "dev", "test", "tiny"), "mode")
        self._vocab_file, self._glove = vocab_file, glove_embed_file if mode == "train" else None
        if self._glove is not None and not os.path.exists(self._glove):
            warnings.warn(f"There is no {self._glove}, so no word has a vector.", DGLWarning, 2)
            self._glove = None
        options = mode, _version(self._glove), _version(vocab_file)
        super().__init__("sst", "sst", options, raw_dir, force_reload, verbose, transform)

    @property
    def vocab_size(self) -> int:
        """V."""
        return len(self.vocab)

    def _read(self, folder: Path) -> list[DGLGraph]:
        with open(self._vocab_file or self._proof, encoding="utf-8-sig") as file:
            words = dict.fromkeys(map(str.strip, file))
        self.vocab = collections.OrderedDict((word, index) for index, word in enumerate(words))
        self.pretrained_emb = None if self._glove is None else self._vectors(self._glove)
        return [self._tree(*line) for line in read_lines(folder / f"{self.mode}.txt")]

    def _tree(self, number: int, line: str) -> DGLGraph:
        nodes: list[tuple[int, int, int, int]] = []
        unclosed: list[int] = []
        end = 0
        while (piece := _PIECE.match(line, end)) and (unclosed or (piece[1] and not nodes)):
            label, word, end = piece[1], piece[2], piece.end()
            if label is None:
                unclosed.pop()
                continue
            word_id = self.vocab.get(word.lower(), self.UNK_WORD) if word else self.PAD_WORD
            nodes.append((unclosed[-1] if unclosed else 0, word_id, int(label), int(bool(word))))
            unclosed.append(len(nodes) - 1)
        if unclosed or end < len(line):
            raise DGLError(
                f"{self.mode}.txt, row {number}: the tree breaks off at column {end + 1}."
            )
        parents, *columns = np.array(nodes, np.int64).T
        g = graph_of(np.stack([np.arange(len(nodes)), parents], 1)[1:], len(nodes))
        g.ndata.update(zip(("x", "y", "mask"), map(as_tensor, columns), strict=True))
        return g

    def _vectors(self, path: PathLike) -> torch.Tensor:
        found = {}
        with open(path, encoding="utf-8-sig") as file:
            for line in file:
                word, _, numbers = line.partition(" ")
                if word.lower() in self.vocab:
                    found[word.lower()] = numbers
        known = [word for word in self.vocab if word.lower() in found]
        rows = [np.array(found[word.lower()].split(), float) for word in known]
        width = len(rows[0]) if rows else _GLOVE_WIDTH
        vectors = np.random.uniform(-0.05, 0.05, (len(self.vocab), width))
        vectors[[self.vocab[word] for word in known]] = np.reshape(rows, (-1, width))
        return torch.from_numpy(vectors)


def _version(path: PathLike | None) -> Any:
    """Return what tells a user's file from another, and from its former self."""
    return path and (os.path.abspath(path), os.path.getsize(path), os.path.getmtime(path))
