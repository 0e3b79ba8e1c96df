"""The epochs of a network: steps, scores, the learning rate, early stopping and checkpoints."""

import math
import threading
import time
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from khop import rng
from khop.distributed import get_num_client, get_rank, load_checkpoint, save_checkpoint
from khop.distributed.optim import SparseAdam
from khop.errors import DGLError, DGLWarning
from khop.training import first_format, metrics, team
from khop.training.learner import EmbeddingLearner, Learner, load_weights
from khop.training.report import Clock, Report
from khop.training.resident import ResidentEmbedding
from khop.training.run_folder import WEIGHTS, RunFolder
from khop.training.splits import TRAIN, VALIDATION

WHOLE_BATCHES = 4
"""On the whole graph, a step predicts one in so many labels, and may read the others."""
_WHOLE_PASSES = 5
_SECONDS_BETWEEN_CHECKPOINTS = 60
# Guessing among a million classes gives a loss of 14.
_DIVERGED_LOSS = 100
_REMEDY = "Try a lower --learning-rate."
# The learning rate is halved each time that so many more epochs pass without a gain.
_PLATEAU = 2

History = Sequence[dict[str, float]]


def best_epoch(history: History, metric: str) -> int:
    """Return the first epoch, counted from 1, with the best validation score, or else 0."""
    ranks = [(metrics.gain(metric, x["validation"]), -x.get("validation_loss", 0)) for x in history]
    return ranks.index(max(ranks)) + 1 if ranks else 0


def _halvings(history: History, metric: str) -> int:
    idle = [done - best_epoch(history[:done], metric) for done in range(1, len(history) + 1)]
    return sum(count > 0 and count % _PLATEAU == 0 for count in idle)


class Loop:
    """All ranks run it together. It goes on from the run's checkpoint, if there is one.

    Attributes:
        history: For each finished epoch, its "loss", "validation" score and "validation_loss".
        best_outcomes: Those of validation after the best epoch, if this process ran that.
    """

    def __init__(self, learner: Learner, run: RunFolder, cooperative: bool, clock: Clock) -> None:
        self._learner, self._task, self._run, self._clock = learner, learner.task, run, clock
        options, task, network = learner.options, learner.task, learner.network
        self._metric, self._passes = str(options.metric), _WHOLE_PASSES if task.plan.is_whole else 1
        # Each rank has its own dropout and its own samples.
        torch.manual_seed(key := rng.derive_key(0, options.seed, get_rank()))
        rng.seed(key)
        share = -(-int(options.batch_size or 1) // get_num_client())
        self._loader = task.loader(batch_size=share, shuffle=True, cooperative=cooperative)
        self._parameters = list(network.parameters())
        dense = torch.optim.Adam(self._parameters, options.learning_rate, fused=True)
        self._optimizers: list[Any] = [dense]
        self._rates = [(dense, options.learning_rate)]
        self._state: dict[str, Any] = {"network": None, "optimizer": None, "loader": self._loader}
        self._state |= {"history": [], "sums": [0.0, 0.0], "seconds": {}}
        if isinstance(learner, EmbeddingLearner):
            rate = options.learning_rate * learner.task.embedding_speedup
            sparse: Any = SparseAdam([learner.embeddings], rate)
            self._rates.append((sparse, rate))
            self._state |= {"embeddings": learner.embeddings, "embedding_optimizer": sparse}
        if load_checkpoint(run.checkpoint, self._state):
            weights, moments = self._state["network"], self._state["optimizer"]
            load_weights(task, network, weights)
            dense.load_state_dict(
                first_format.optimizer_state(task.plan.encoders[0], network, weights, moments)
            )
        self._state |= {"network": network, "optimizer": dense}
        self._own_rows = None
        if isinstance(learner, EmbeddingLearner):
            # Several ranks share one table, which must stay with its owners.
            if get_num_client() == 1 and task.device.type != "cpu":
                self._own_rows = ResidentEmbedding.if_room(learner.embeddings, sparse, task.device)
            view = learner.task.view
            view.learnt = self._own_rows or view.learnt
            self._optimizers.append(self._own_rows or sparse)
        self._loss = torch.tensor(self._state["sums"][0], dtype=torch.float64, device=task.device)
        self.history: list[dict[str, float]] = self._state["history"]
        for activity, seconds in self._state["seconds"].items():
            clock.seconds[activity] += seconds
        self._saved_at = time.monotonic()
        self.best_outcomes: torch.Tensor | None = None

    def run(self, report: Report, stop: threading.Event) -> None:
        """Train until the options say so. If any rank's ``stop`` is set, save and interrupt."""
        options, history, task = self._learner.options, self.history, self._task
        while len(history) < min(
            options.epochs, best_epoch(history, self._metric) + options.patience
        ):
            step, factor = f"Epoch {len(history) + 1}", 0.5 ** _halvings(history, self._metric)
            for optimizer, rate in self._rates:
                optimizer.param_groups[0]["lr"] = rate * factor
            loss = self._train_epoch(step, report, stop)
            if loss > _DIVERGED_LOSS and all(one["loss"] <= _DIVERGED_LOSS for one in history):
                message = f"A loss of {loss:.3g} is far worse than guessing. {_REMEDY}"
                warnings.warn(message, DGLWarning, 1)
            report.progress(f"{step}: scoring")
            with self._clock("scoring"):
                outcomes = task.outcomes(self._learner.network, VALIDATION)
                scores = task.scores(outcomes, VALIDATION)
            history.append(
                {
                    "loss": loss,
                    "validation": scores[self._metric],
                    "validation_loss": scores["loss"],
                }
            )
            report.say(
                f"{step}: loss {loss:.4f}, validation {self._metric} {scores[self._metric]:.4f}"
            )
            if best_epoch(history, self._metric) == len(history):
                self.best_outcomes = outcomes
                with self._clock("saving"):
                    team.first_rank_does("saving weights", self._save_weights)
            self._save()

    def _train_epoch(self, step: str, report: Report, stop: threading.Event) -> float:
        self._learner.network.train()
        sums, batches = self._state["sums"], iter(self._loader)
        wanted = self._passes * self._task.counts[TRAIN]
        while True:
            with self._clock("waiting for batches"):
                batch = next(batches, None)
            if batch is None and self._passes > 1 and sums[1] < wanted:
                batches = iter(self._loader)
                continue
            if batch is None:
                self._catch_up()
                self._state["sums"] = [0.0, 0.0]
                self._loss.zero_()
                return sums[0] / max(sums[1], 1)
            is_due = time.monotonic() > self._saved_at + _SECONDS_BETWEEN_CHECKPOINTS
            count, saves, stops = self._step(batch, [is_due, stop.is_set()])
            sums[1] += count
            report.progress(step, min(sums[1] / wanted, 1))
            if saves or stops:
                self._catch_up()
                self._save()
            if stops:
                raise KeyboardInterrupt

    def _step(self, batch: Any, votes: list[bool]) -> list[float]:
        """Return all ranks' sums of the number of items and of each vote."""
        with self._clock("forward and backward"):
            losses = self._task.losses(self._learner.network, batch)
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
        if self._own_rows is not None:
            self._own_rows.write_back()

    def _save_weights(self) -> None:
        self._run.write_tensors(WEIGHTS, self._learner.weights())

    def _save(self) -> None:
        with self._clock("saving"):
            self._state["seconds"] = dict(self._clock.seconds)
            save_checkpoint(self._run.checkpoint, self._state)
        self._saved_at = time.monotonic()
