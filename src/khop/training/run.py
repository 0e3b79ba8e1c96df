"""From tables to predictions, in Python. ``docs/predictions.md`` is the guide."""

import contextlib
import dataclasses
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from khop import rng
from khop.distributed import get_num_client
from khop.errors import DGLError, DGLWarning
from khop.io.files import PathLike
from khop.tables.graph_folder import NAME
from khop.training import resuming, team
from khop.training.explanation import Explanation
from khop.training.given import TITLE, DatabaseTables, Tables, folder_or_tables
from khop.training.launch import launch
from khop.training.options import Invocation, Options, check_chosen, check_number
from khop.training.predicting import open_predictor
from khop.training.report import Report, printable
from khop.training.run_folder import RunFolder
from khop.training.task import Wanted

__all__ = ["Explanation", "Run", "fit", "load"]

_LISTS = ("unlabelled", "use", "ignore", "text")
_SWITCHES = ("resume", "overwrite", "cooperative")
_ARGUMENTS = (*Options.__annotations__, *"out ranks device start_from graph pairs targets".split())  # noqa: SIM905
_FLAG = re.compile(r"(?<![\w'\"/-])--([a-z-]+)")
_TABLES = "tables"


def _with_arguments(message: str) -> str:
    def named(flag: re.Match[str]) -> str:
        name = flag[1].replace("-", "_")
        return (
            f"{name}=True" if name in _SWITCHES else f'"{name}"' if name in _ARGUMENTS else flag[0]
        )

    return _FLAG.sub(named, message)


@contextlib.contextmanager
def _in_the_callers_terms() -> Iterator[None]:
    """Have errors and warnings name arguments, where the command's name flags."""
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except DGLError as error:
        raise DGLError(_with_arguments(str(error))) from None
    finally:
        for warning in caught:
            is_own = issubclass(warning.category, DGLWarning)
            warnings.warn(
                DGLWarning(_with_arguments(str(warning.message))) if is_own else warning.message,
                stacklevel=4,
            )


def _as_list(values: Any) -> list[Any]:
    for convert in ("to_pylist", "to_list", "tolist"):
        values = getattr(values, convert)() if hasattr(values, convert) else values
    return list(values) if isinstance(values, list | tuple | set | range) else [values]


class Run:
    """A trained model, with all that it needs to predict on any graph with the same columns.

    ``fit`` and ``load`` return one. Its methods take ``graph``, ``nodes`` and ``edges`` as ``fit``
    does, and by default use the graph that it was trained on. The latest graph folder stays open,
    so further calls on it read only what they need.

    Attributes:
        path: The run's folder, which also holds ``report.html``.
    """

    def __init__(self, path: PathLike, device: str | None = None) -> None:
        self.path, self._device = Path(path), team.choose_device(device)
        self._folder, self._scratch = RunFolder(self.path), list[Any]()
        self._latest: tuple[Any, Any] | None = None
        self._is_database = self._folder.plan().options.of is not None

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def metrics(self) -> dict[str, Any] | None:
        """What ``metrics.json`` holds, such as "test_auc", or ``None`` if the run is unfinished."""
        return self._folder.metrics()

    def predict(
        self,
        graph: Any = None,
        *,
        ids: Any = None,
        nodes: Any = None,
        edges: Any = None,
        top: int | None = None,
        pairs: Any = None,
        targets: Any = None,
        at: str | None = None,
        until: Any = None,
    ) -> pa.Table:
        """Return a row for each node, edge or target, or ``top`` rows for each node's links.

        Args:
            ids: Only these nodes, in this order; for a label of edges, (source, target) pairs.
                Just their neighbourhoods are read.
            top: For links, how many new ones each node gets; by default 10.
            pairs: For links, a table or a list of (source, target) pairs to score instead.
            targets: For a database, a table of keys and times. By default all rows, at present.
            at: The column of those times, if it is not the one that training had.
            until: For a database, hide every row after this time.
        """
        with self._opened(graph, nodes, edges) as predictor:
            if top is not None:
                check_number("top", top, 1, 10**9)
            wanted = Wanted(None if ids is None else _as_list(ids), pairs, top, targets, until, at)
            return pa.concat_tables(map(pa.table, predictor.predictions(wanted, Report())))

    def embed(
        self,
        graph: Any = None,
        *,
        ids: Any = None,
        nodes: Any = None,
        edges: Any = None,
        targets: Any = None,
        until: Any = None,
    ) -> pa.Table:
        """Return the network's vector of each node: ``id``, then ``embedding_0`` and so on."""
        with self._opened(graph, nodes, edges) as predictor:
            wanted = Wanted(None if ids is None else _as_list(ids), None, None, targets, until)
            return pa.concat_tables(map(pa.table, predictor.embeddings(wanted)))

    def explain(
        self,
        id: Any,
        graph: Any = None,
        *,
        top: int = 10,
        nodes: Any = None,
        edges: Any = None,
        at: Any = None,
        until: Any = None,
    ) -> Explanation:
        """Return the ``top`` columns and neighbours behind the prediction for one node.

        For an edge or a link, ``id`` is a pair (source, target). For a database, ``at`` is the
        target's time.
        """
        with self._opened(graph, nodes, edges) as predictor:
            check_number("top", top, 1, 10**9)
            return predictor.explanation(id, top, at, until)

    @contextlib.contextmanager
    def _opened(self, graph: Any, nodes: Any, edges: Any) -> Iterator[Any]:
        with _in_the_callers_terms(), contextlib.ExitStack() as stack:
            given = folder_or_tables(graph, nodes, edges, self._is_database)
            if not (given is None or isinstance(given, Path)):
                scratch = stack.enter_context(
                    tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
                )
                folder = given.imported(Path(scratch), self._folder.plan())
                yield open_predictor(self._folder, folder, self._device, TITLE)
                return
            key = given and (given.resolve(), (given / f"{NAME}.json").stat().st_mtime_ns)
            if self._latest is None or self._latest[0] != key:
                self._latest = key, open_predictor(self._folder, given, self._device)
            yield self._latest[1]


def load(path: PathLike, device: str | None = None) -> Run:
    """Open the run that ``fit`` or ``khop train`` wrote to ``path``.

    ``device`` is "cpu" or "cuda"; by default a GPU, if there is one.
    """
    with _in_the_callers_terms():
        return Run(path, device)


class _Printing(Report):
    def say(self, line: str) -> None:
        print(printable(line), flush=True)


def fit(
    graph: Any = None,
    *,
    nodes: Any = None,
    edges: Any = None,
    targets: Any = None,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    start_from: "PathLike | Run | None" = None,
    ranks: int | None = None,
    cooperative: bool = False,
    device: str | None = None,
    verbose: bool = True,
    **options: Any,
) -> Run:
    """Train a model to predict a label of nodes or of edges, or else links.

    Args:
        graph: A folder that ``khop import`` or ``khop partition`` wrote, a table of edges, or a
            dict with "nodes" and "edges". With ``of``, also what ``import_database`` takes.
        nodes: A table with a row for each node: a file, a data frame or a ``NodeTable``. For
            two types of nodes, a list of ``NodeTable``.
        edges: Likewise a row for each edge, if ``graph`` is not given.
        targets: For a database, a table with the key of the table ``of``, labels and times.
        out: The run's folder. Tables are imported into it. By default a temporary one, which lasts
            as long as the result.
        resume: Go on with the run in ``out``.
        overwrite: Replace the run in ``out``.
        start_from: An earlier run, whose encoders and network are trained on with this graph.
        ranks: How many processes train on this host.
        cooperative: Let those share each batch's work.
        device: "cpu" or "cuda"; by default a GPU, if there is one.
        verbose: Print the inputs, each epoch and the scores.
        options: The flags of ``khop train``: ``label``, ``label_kind``, ``split``, ``metric``,
            ``task``, ``model``, ``unlabelled``, ``use``, ``ignore``, ``text``, ``text_encoder``,
            ``embeddings``, ``hidden``, ``layers``, ``fanout``, ``batch_size``, ``learning_rate``,
            ``epochs``, ``patience``, ``seed``, ``top``, ``of``, ``src``, ``at``, ``until`` and
            ``days``.

    Example:
        >>> import pyarrow
        >>> columns = {"id": range(60), "age": [20.5, 60.5] * 30, "fee": [9.5, 5.5] * 30}
        >>> people = pyarrow.table(columns)
        >>> friends = pyarrow.table({"src": range(59), "dst": range(1, 60)})
        >>> run = khop.fit(friends, nodes=people, label="fee", model="trees", verbose=False)
        >>> run.predict(ids=[3]).column_names
        ['id', 'prediction', 'label', 'split']
    """
    with _in_the_callers_terms():
        chosen = _chosen(options)
        given = folder_or_tables(graph, nodes, edges, "of" in chosen)
        if given is None:
            raise DGLError('Give a "graph", or a table of "edges".')
        scratch = [tempfile.TemporaryDirectory(ignore_cleanup_errors=True)] if out is None else []
        if get_num_client() > 1 and (out is None or not isinstance(given, Path)):
            raise DGLError('Under torchrun, all ranks need one graph folder and one "out".')
        folder = Path(scratch[0].name if out is None else out)
        earlier = start_from.path if isinstance(start_from, Run) else start_from
        invocation = Invocation(
            folder,
            folder,
            chosen,
            resume,
            overwrite,
            cooperative,
            device,
            Path(earlier) if earlier else None,
            None,
            targets,
        )
        with _own_generators(), _graph_of(given, invocation) as invocation:
            launch(invocation, ranks, contextlib.nullcontext(_Printing() if verbose else Report()))
        run = Run(folder, device)
        run._scratch = scratch
        return run


def _chosen(options: dict[str, Any]) -> dict[str, Any]:
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise DGLError(
            f"fit() takes no {unknown[0]!r}. Its options: {', '.join(Options.__annotations__)}."
        )
    chosen = {
        name: value.item() if hasattr(value, "item") and name not in (*_LISTS, "until") else value
        for name, value in options.items()
        if value is not None
    }
    chosen |= {name: [*map(str, _as_list(chosen[name]))] for name in _LISTS if name in chosen}
    chosen |= {
        name: str(chosen[name])
        for name in ("label", "split", "text_encoder", "of", "src", "at", "until")
        if name in chosen
    }
    check_chosen(chosen)
    return chosen


@contextlib.contextmanager
def _own_generators() -> Iterator[None]:
    """Training seeds the generators, and the caller's program should not notice."""
    state = rng.get_state()
    with torch.random.fork_rng(
        [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    ):
        try:
            yield
        finally:
            rng.set_state(state)


@contextlib.contextmanager
def _graph_of(
    given: Path | Tables | DatabaseTables, invocation: Invocation
) -> Iterator[Invocation]:
    """Yield the invocation with its graph. Tables are imported beside any that are in use."""
    if isinstance(given, Path):
        yield dataclasses.replace(invocation, graph=given)
        return
    run, home = RunFolder(invocation.out), invocation.out / _TABLES
    resuming.is_resumed(invocation)
    with run.claimed():
        home.mkdir(exist_ok=True)
        earlier = RunFolder(invocation.start_from).plan() if invocation.start_from else None
        folder = Path(tempfile.mkdtemp(prefix=f"{NAME}-", dir=home))
        folder.chmod(home.stat().st_mode)
        try:
            given.imported(folder, earlier)
            reading = given.reading() if isinstance(given, Tables) else {}
            yield dataclasses.replace(invocation, graph=folder, title=TITLE, reading=reading)
        finally:
            for unused in home.glob(f"{NAME}-*"):
                if not (run.exists() and unused.resolve() == run.plan().graph):
                    shutil.rmtree(unused, ignore_errors=True)
            with contextlib.suppress(OSError):
                home.rmdir()
