"""``khop train``, ``khop predict`` and ``khop explain``."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from khop.cli.console import Display, fail, show
from khop.errors import DGLError
from khop.training.options import MOST_RANKS, Invocation, Options, check_chosen

_Device = Annotated[
    Literal["cpu", "cuda"] | None, Option(help="By default a GPU, if there is one.")
]
_Newer = Annotated[Path | None, Option(help="A later graph, or the same one if it has moved.")]
_Targets = Annotated[Path | None, Option(metavar="FILE", help="A table of keys and times.")]
_Until = Annotated[str | None, Option(metavar="TIME", help="Hide a database's later rows.")]
_TimeFormat = Annotated[
    str | None, Option(metavar="FORMAT", help="Of the targets' times, such as %d.%m.%Y.")
]
_INTERRUPTED = 130


def _table_of(targets: Path | None, time_format: str | None) -> Any:
    if targets is None and time_format is not None:
        raise DGLError("--time-format is for the times in --targets.")
    from khop.tables import NodeTable

    return targets and NodeTable(targets, time_format=time_format)


def train(
    graph: Annotated[Path, Argument(help="What `khop import` or `khop partition` wrote.")],
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder.")],
    task: Annotated[
        Literal["node", "edge", "link"] | None, Option(help="By default that of the label.")
    ] = None,
    model: Annotated[
        Literal["auto", "sage", "gat", "rgcn", "trees", "popularity", "knn", "linear"] | None,
        Option(help="By default auto: the best of a network, baselines and their blend."),
    ] = None,
    ranks: Annotated[
        int | None, Option(min=1, max=MOST_RANKS, metavar="K", help="Processes on this host.")
    ] = None,
    epochs: Annotated[
        int | None, Option(metavar="N", help=f"The most epochs; by default {Options.epochs}.")
    ] = None,
    cooperative: Annotated[
        bool, Option("--cooperative", help="Let the ranks share each batch's work.")
    ] = False,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    label: Annotated[
        str | None, Option(metavar="COL", help="The column to predict, or such as count(orders).")
    ] = None,
    label_kind: Annotated[
        Literal["class", "number", "tags"] | None,
        Option(help="By default what the label looks like."),
    ] = None,
    split: Annotated[
        str | None, Option(metavar="COL", help="It holds train, validation, test.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="The score that decides when to stop.")
    ] = None,
    of: Annotated[
        str | None, Option(metavar="TABLE", help="The database's table that is predicted.")
    ] = None,
    targets: _Targets = None,
    time_format: _TimeFormat = None,
    at: Annotated[
        str | None, Option(metavar="COL", help="The times of the targets, or of links.")
    ] = None,
    until: _Until = None,
    days: Annotated[
        float | None, Option(metavar="N", help="How far a derived label looks ahead.")
    ] = None,
    src: Annotated[
        str | None, Option(metavar="COL", help="For links in a table, their source.")
    ] = None,
    top: Annotated[
        int | None,
        Option(metavar="K", help=f"Links scored for each source; by default {Options.top}."),
    ] = None,
    start_from: Annotated[
        Path | None, Option(metavar="RUN", help="Go on from that run's network.")
    ] = None,
    text: Annotated[list[str] | None, Option(metavar="COL", help="Read it as text.")] = None,
    text_encoder: Annotated[
        str | None, Option(metavar="NAME", help="A sentence encoder's Hugging Face name or folder.")
    ] = None,
    unlabelled: Annotated[
        list[str] | None, Option(metavar="VALUE", help="A label that means: unknown.")
    ] = None,
    use: Annotated[list[str] | None, Option(metavar="COL", help="Make it an input.")] = None,
    ignore: Annotated[list[str] | None, Option(metavar="COL", help="Leave it out.")] = None,
    embeddings: Annotated[bool | None, Option(help="Learn a vector for each node.")] = None,
    hidden: Annotated[int | None, Option(help=f"The width; by default {Options.hidden}.")] = None,
    layers: Annotated[int | None, Option(help=f"How many; by default {Options.layers}.")] = None,
    fanout: Annotated[
        int | None, Option(help=f"Neighbours per node and layer; by default {Options.fanout}.")
    ] = None,
    batch_size: Annotated[int | None, Option(help="Over all ranks.")] = None,
    learning_rate: Annotated[
        float | None, Option(help=f"By default {Options.learning_rate}.")
    ] = None,
    patience: Annotated[
        int | None, Option(help=f"Epochs to wait for a gain; by default {Options.patience}.")
    ] = None,
    seed: Annotated[int | None, Option(help="Of the split and the weights; by default 0.")] = None,
    device: _Device = None,
) -> None:
    """Train a model to predict a label of nodes or edges, or links. It also runs under torchrun."""
    given = dict(locals())
    chosen = {name: given[name] for name in Options.__annotations__ if given[name] is not None}
    check_chosen(chosen)
    from khop.training.launch import GO_ON, launch

    invocation = Invocation(
        graph,
        out,
        chosen,
        resume,
        overwrite,
        cooperative,
        device,
        start_from,
        None,
        _table_of(targets, time_format),
    )
    try:
        launch(invocation, ranks, Display("Starting"))
    except KeyboardInterrupt:
        fail(f"Stopped. {GO_ON}", _INTERRUPTED)


def predict(
    run: Annotated[Path, Argument(help="A folder that `khop train` wrote.")],
    out: Annotated[Path, Option(metavar="FILE", help="A .csv or .parquet file.")],
    embeddings: Annotated[
        Path | None, Option(metavar="FILE", help="Also write each node's vector here.")
    ] = None,
    top: Annotated[
        int | None, Option(min=1, metavar="K", help="New links for each node; by default 10.")
    ] = None,
    pairs: Annotated[
        Path | None, Option(metavar="FILE", help="Score the links in this table instead.")
    ] = None,
    graph: _Newer = None,
    targets: _Targets = None,
    time_format: _TimeFormat = None,
    at: Annotated[str | None, Option(metavar="COL", help="The times of the targets.")] = None,
    until: _Until = None,
    ids: Annotated[
        list[str] | None, Option("--id", metavar="ID", help="Only for this node.")
    ] = None,
    ids_file: Annotated[
        Path | None, Option("--ids", metavar="FILE", help="Only for the nodes in this table.")
    ] = None,
    raw_text: Annotated[
        bool, Option("--raw-text", help="Put no ' before text that looks like a formula.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the files.")] = False,
    device: _Device = None,
) -> None:
    """Write a run's predictions, with the tables' own ids and label names.

    It also runs under torchrun.
    """
    from khop.tables.reading import read_ids
    from khop.training import predict as predicting
    from khop.training import team
    from khop.training.run_folder import RunFolder
    from khop.training.task import Wanted

    if embeddings and embeddings.resolve() == out.resolve():
        raise DGLError("--out and --embeddings must name two files.")
    if ids and ids_file:
        raise DGLError("Name the nodes with --id or with --ids, but not with both.")
    named = read_ids(ids_file) if ids_file else ids or None
    wanted = Wanted(named, pairs, top, _table_of(targets, time_format), until, at)
    outputs = predicting.Outputs(out, embeddings, raw_text, overwrite)
    chosen = team.choose_device(device)
    predicting.predict(RunFolder(run), graph, wanted, outputs, chosen, Display("Predicting"))


def explain(
    run: Annotated[Path, Argument(help="A folder that `khop train` wrote.")],
    id: Annotated[str, Argument(help="A node, or the source of an edge or a link.")],
    target: Annotated[str | None, Argument(help="The other end of that edge or link.")] = None,
    graph: _Newer = None,
    at: Annotated[
        str | None, Option(metavar="TIME", help="In a database, the target's time.")
    ] = None,
    until: _Until = None,
    top: Annotated[int, Option(min=1, metavar="K", help="How many columns and neighbours.")] = 10,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a .csv or .parquet file.")
    ] = None,
    picture: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .png file; by default explanation.png in the run."),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the files.")] = False,
    device: _Device = None,
) -> None:
    """Show the columns and the neighbours behind one prediction, as a table and a picture."""
    from khop.distributed import get_num_client
    from khop.training import output, team
    from khop.training.predicting import open_predictor
    from khop.training.run_folder import RunFolder

    if get_num_client() > 1:
        raise DGLError("An explanation is made in one process, not under torchrun or srun.")
    if picture:
        output.check_target(picture, overwrite, (".png",))
    with output.claimed_tables([out], overwrite), Display("Explaining"):
        predictor = open_predictor(RunFolder(run), graph, team.choose_device(device))
        found = predictor.explanation(id if target is None else (id, target), top, at, until)
        found.draw(picture := picture or run / "explanation.png")
        if out:
            output.write_table(out, [found.table], raw_text=False)
    for line in (*repr(found).split("\n"), f"The picture is {picture}"):
        show(line)
