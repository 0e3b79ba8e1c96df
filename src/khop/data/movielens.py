"""Ratings of films (Harper and Konstan, 2015), in GroupLens's text files."""

import os
import warnings
from pathlib import Path

import numpy as np
import torch

from khop.convert import heterograph
from khop.core import DGLGraph
from khop.data.builtin import (
    OneGraph,
    as_tensor,
    one_of,
)
from khop.data.dataset import Transform
from khop.data.splits import split_dataset
from khop.data.text_files import read_ids, read_lines, read_rows
from khop.errors import DGLError, DGLWarning
from khop.io import load_pickle
from khop.io.files import PathLike

_MASKS = ("train_mask", "valid_mask", "test_mask")


class MovieLensDataset(OneGraph):
    """Users and movies with "feat" (N, D), joined by "user-movie" and its reverse "movie-user".

    Both relations have "rate", "train_mask", "valid_mask" and "test_mask" (E,). A user's features
    are age / 50, 1 for a woman, and the occupation, one-hot. In "ml-10m" they are a single 0.

    Args:
        name: "ml-100k", "ml-1m" or "ml-10m".
        valid_ratio: The share of ratings to validate on; for "ml-100k", of those not for testing.
        test_ratio: The share to test on. "ml-100k" has a fixed test set instead.
        random_state: The seed of the split.
    """

    def __init__(
        self,
        name: str,
        valid_ratio: float,
        test_ratio: float | None = None,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
        random_state: int | None = 0,
    ) -> None:
        is_fixed = one_of(name, ("ml-100k", "ml-1m", "ml-10m"), "name") == "ml-100k"
        if is_fixed and test_ratio is not None:
            warnings.warn('ml-100k has a fixed test set, so "test_ratio" is unused.', DGLWarning, 2)
        tested = 0.0 if is_fixed else test_ratio or 0.0
        if not (0 < valid_ratio < 1 - tested and (is_fixed or tested > 0)):
            raise DGLError(
                f'"valid_ratio" and "test_ratio" must each be above 0, and together below 1, '
                f"not {valid_ratio} and {test_ratio}."
            )
        self.valid_ratio, self.test_ratio, self.random_state = valid_ratio, test_ratio, random_state
        self._shares = [1 - valid_ratio - tested, valid_ratio, tested]
        options = self._shares, random_state
        super().__init__("movielens", name, options, raw_dir, force_reload, verbose, transform)

    @property
    def raw_path(self) -> str:
        """The folder of the raw files, which is the one in the archive."""
        return os.path.join(self.raw_dir, self.name)

    def _read(self, folder: Path) -> list[DGLGraph]:
        ratings, part = self._ratings(folder)
        user_ids, user_features = self._users(folder, ratings[:, 0])
        file, separator = ("u.item", "|") if self.name == "ml-100k" else ("movies.dat", "::")
        lines = read_lines(folder / file, "latin-1")
        movie_ids = np.array([int(line.partition(separator)[0]) for _, line in lines])
        movie_ids = movie_ids[np.isin(movie_ids, ratings[:, 1])]
        users = _rows_of(ratings[:, 0], user_ids, "user")
        movies = _rows_of(ratings[:, 1], movie_ids, "movie")
        g = heterograph(
            {
                ("user", "user-movie", "movie"): (users, movies),
                ("movie", "movie-user", "user"): (movies, users),
            }
        )
        movie_features = torch.as_tensor(load_pickle(self._proof), dtype=torch.float32)
        g.ndata["feat"] = {"user": as_tensor(user_features, torch.float32), "movie": movie_features}
        for etype in g.etypes:
            g.edges[etype].data["rate"] = as_tensor(ratings[:, 2], torch.float32)
            g.edges[etype].data.update({key: as_tensor(part == i) for i, key in enumerate(_MASKS)})
        return [g]

    def _ratings(self, folder: Path) -> tuple[np.ndarray, np.ndarray]:
        """Return user, movie and rating (E, 3), and the part (E,) of the split that each is in."""
        if self.name == "ml-100k":
            rows, tests = (read_ids(folder / file, None, 3) for file in ("u1.base", "u1.test"))
            parts = [*(rows[chosen] for chosen in self._split(len(rows))[:2]), tests]
            return np.vstack(parts), np.arange(3).repeat(list(map(len, parts)))
        with open(folder / "ratings.dat", encoding="utf-8-sig") as file:
            rows = np.loadtxt(file, comments=None, delimiter=":", usecols=(0, 2, 4), ndmin=2)
        part = np.empty(len(rows), np.int8)
        for index, chosen in enumerate(self._split(len(rows))):
            part[chosen] = index
        return rows, part

    def _split(self, count: int) -> list[np.ndarray]:
        return [
            x.indices for x in split_dataset(range(count), self._shares, True, self.random_state)
        ]

    def _users(self, folder: Path, raters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids (U,) and the features (U, D) of the users who rated a film."""
        if self.name == "ml-10m":
            ids = np.unique(raters)
            return ids, np.zeros((len(ids), 1))
        if self.name == "ml-100k":
            ids, age, sex, job, _ = np.array(read_rows(folder / "u.user", 5, "|")).T
        else:
            ids, sex, age, job, _ = np.array(read_rows(folder / "users.dat", 5, "::")).T
            job = job.astype(int)
        active = np.isin(ids.astype(int), raters)
        jobs = job[active, None] == np.unique(job[active])
        features = [age[active].astype(np.float32) / 50, sex[active] == "F", jobs]
        return ids[active].astype(int), np.column_stack(features)


def _rows_of(wanted: np.ndarray, ids: np.ndarray, what: str) -> np.ndarray:
    """Return the place (E,) of each of ``wanted`` (E,) among ``ids`` (N,)."""
    if len(unknown := wanted[~np.isin(wanted, ids)]):
        raise DGLError(f"there is a rating of the unknown {what} {unknown[0]:g}.")
    order = np.argsort(ids)
    return order[ids[order].searchsorted(wanted)]
