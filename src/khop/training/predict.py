"""One rank of ``khop predict``. All ranks pass the messages, and the first writes the files."""

import contextlib
import itertools
import warnings
from pathlib import Path
from typing import NamedTuple

import torch

from khop.distributed import exit_client
from khop.distributed.context import abandon_job, current_job
from khop.errors import DGLWarning
from khop.training import output, team
from khop.training.predicting import open_predictor
from khop.training.report import Report
from khop.training.run_folder import RunFolder
from khop.training.task import Pieces, Wanted


class Outputs(NamedTuple):
    """The files of the ``predictions`` and perhaps the ``embeddings``, and how to write them."""

    predictions: Path
    embeddings: Path | None
    raw_text: bool
    overwrite: bool


def predict(
    run: RunFolder,
    graph: Path | None,
    wanted: Wanted,
    outputs: Outputs,
    device: torch.device,
    display: contextlib.AbstractContextManager[Report],
) -> None:
    """With all ranks of the job, write what is ``wanted``. The first reports to ``display``."""
    with contextlib.ExitStack() as stack:
        stack.callback(abandon_job)
        job, report = current_job(), Report()
        job.leave_reporting_to_program()
        claim = output.claimed_tables(outputs[:2], outputs.overwrite)
        team.first_rank_does("claiming", lambda: stack.enter_context(claim))
        if job.rank:
            warnings.simplefilter("ignore", DGLWarning)
        else:
            report = stack.enter_context(display)
        tables: dict[str, tuple[Path, Pieces]] = {}

        def begin() -> None:
            # A database is read by one process, which needs no rows from others.
            if job.rank and run.plan().database:
                return
            predictor = open_predictor(run, graph, device, None, report, job.size > 1)
            vectors = outputs.embeddings and predictor.embeddings(
                wanted._replace(pairs=None, top=None)
            )
            pieces = predictor.predictions(wanted, report)
            # What the ranks do together comes before the first piece.
            tables["predictions"] = outputs.predictions, itertools.chain([next(pieces)], pieces)
            if outputs.embeddings and vectors:
                tables["embeddings"] = outputs.embeddings, vectors

        def write() -> None:
            for name, (path, pieces) in tables.items():
                count = output.write_table(path, pieces, outputs.raw_text)
                report.say(f"Wrote {count:,} {name} to {path}")

        job.together("predicting", begin)
        team.first_rank_does("writing", write)
        exit_client()
