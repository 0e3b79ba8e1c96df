"""The epochs of a run: steps, scores, early stopping and checkpoints."""

import math
import threading
import time
import warnings
from typing import Any

import torch

from khop import rng
from khop.distributed import get_num_client, get_rank, load_checkpoint, save_checkpoint
from khop.distributed.optim import SparseAdam
from khop.errors import DGLError, DGLWarning
from khop.training import team
from khop.training.labels import TEST, VALIDATION
from khop.training.learner import Learner
from khop.training.report import Clock, Report
from khop.training.resident import ResidentEmbedding
from khop.training.run_folder import RunFolder
from khop.training.tasks import Task

_SECONDS_BETWEEN_CHECKPOINTS = 60
# Guessing among a million classes gives a loss of 14.
_DIVERGED_LOSS = 100
_REMEDY = "Try a lower --learning-rate."
# A row is stepped far less often than the network is.
_EMBEDDING_SPEEDUP = {"node": 4, "link": 16}


class Loop:
    """All ranks run it together. It goes on from the run's checkpoint, if there is one.

    Attributes:
        history: For each finished epoch, its "loss" and its "validation" and "test" scores.
    """

    def __init__(
        self, learner: Learner, task: Task, run: RunFolder, cooperative: bool, clock: Clock
    ) -> None:
        self._learner, self._task, self._run, self._clock = learner, task, run, clock
        options = learner.options
        # Each rank has its own dropout and its own samples.
        torch.manual_seed(key := rng.derive_key(0, options.seed, get_rank()))
        rng.seed(key)
        share = -(-int(options.batch_size or 1) // get_num_client())
        if not cooperative:
            learner.settle()
        self._loader = task.loader(learner, batch_size=share, shuffle=True, cooperative=cooperative)
        self._parameters = list(learner.network.parameters())
        dense = torch.optim.Adam(self._parameters, options.learning_rate)
        self._optimizers: list[Any] = [dense]
        self._state: dict[str, Any] = {"network": learner.network, "optimizer": dense}
        if learner.embeddings is not None:
            rate = options.learning_rate * _EMBEDDING_SPEEDUP[str(options.task)]
            sparse = SparseAdam([learner.embeddings], rate)
            self._optimizers.append(sparse)
            self._state |= {"embeddings": learner.embeddings, "embedding_optimizer": sparse}
        self._state |= {"loader": self._loader, "history": [], "sums": [0.0, 0.0], "seconds": {}}
        load_checkpoint(run.checkpoint, self._state)
        # Several ranks share one table, which must stay with its owners.
        if learner.embeddings is not None and get_num_client() == 1:
            rows = ResidentEmbedding.if_room(learner.embeddings, sparse, learner.device)
            learner.resident_rows, self._optimizers[1] = rows, rows or sparse
        self._loss = torch.tensor(
            self._state["sums"][0], dtype=torch.float64, device=learner.device
        )
        self.history: list[dict[str, float]] = self._state["history"]
        for activity, seconds in self._state["seconds"].items():
            clock.seconds[activity] += seconds
        self._saved_at = time.monotonic()

    def best_epoch(self) -> int:
        """Return the first epoch, counted from 1, with the highest validation score."""
        scores = [epoch["validation"] for epoch in self.history]
        return scores.index(max(scores)) + 1 if scores else 0

    def run(self, report: Report, stop: threading.Event) -> None:
        """Train until the options say so. If any rank's ``stop`` is set, save and interrupt."""
        options, history = self._learner.options, self.history
        while len(history) < min(options.epochs, self.best_epoch() + options.patience):
            step = f"Epoch {len(history) + 1}"
            loss = self._train_epoch(step, report, stop)
            if loss > _DIVERGED_LOSS and all(one["loss"] <= _DIVERGED_LOSS for one in history):
                message = f"A loss of {loss:.3g} is far worse than guessing. {_REMEDY}"
                warnings.warn(message, DGLWarning, 1)
            report.progress(f"{step}: scoring")
            with self._clock("scoring"):
                history.append({"loss": loss, **self._scores()})
            score = f"validation {self._task.metric} {history[-1]['validation']:.4f}"
            report.say(f"{step}: loss {loss:.4f}, {score}")
            if self.best_epoch() == len(history):
                with self._clock("saving"):
                    team.first_rank_does("saving weights", self._save_weights)
            self._save()

    def _train_epoch(self, step: str, report: Report, stop: threading.Event) -> float:
        self._learner.network.train()
        sums, batches = self._state["sums"], iter(self._loader)
        while True:
            with self._clock("waiting for batches"):
                batch = next(batches, None)
            if batch is None:
                self._catch_up()
                self._state["sums"] = [0.0, 0.0]
                self._loss.zero_()
                return sums[0] / max(sums[1], 1)
            is_due = time.monotonic() > self._saved_at + _SECONDS_BETWEEN_CHECKPOINTS
            count, saves, stops = self._step(batch, [is_due, stop.is_set()])
            sums[1] += count
            report.progress(step, min(sums[1] / self._task.counts[0], 1))
            if saves or stops:
                self._catch_up()
                self._save()
            if stops:
                raise KeyboardInterrupt

    def _step(self, batch: Any, votes: list[bool]) -> list[float]:
        """Return all ranks' sums of the number of seeds and of each vote."""
        with self._clock("forward and backward"):
            losses = self._task.losses(self._learner, batch)
            total = losses.sum()
            (total / int(self._learner.options.batch_size or 1)).backward()
        with self._clock("updating weights"):
            own = (total.detach(), [len(losses), *votes])
            total, tallies = team.add_up_gradients(self._parameters, *own)
            self._loss += total
            if total.is_cpu:
                self._read_loss()
            for optimizer in self._optimizers:
                optimizer.step()
                optimizer.zero_grad()
        return tallies

    def _read_loss(self) -> None:
        self._state["sums"][0] = self._loss.item()
        if not math.isfinite(self._state["sums"][0]):
            raise DGLError(f"The loss is no longer finite. {_REMEDY}")

    def _catch_up(self) -> None:
        """Fetch what a GPU has kept to itself, before anything is scored or saved."""
        self._read_loss()
        if self._learner.resident_rows is not None:
            self._learner.resident_rows.write_back()

    @torch.no_grad()
    def _scores(self) -> dict[str, float]:
        h = self._learner.represent_all()
        splits = {"validation": VALIDATION, "test": TEST}
        return {name: self._task.score(self._learner, h, split) for name, split in splits.items()}

    def _save_weights(self) -> None:
        self._run.write_weights(self._learner.weights())

    def _save(self) -> None:
        with self._clock("saving"):
            self._state["seconds"] = dict(self._clock.seconds)
            save_checkpoint(self._run.checkpoint, self._state)
        self._saved_at = time.monotonic()
