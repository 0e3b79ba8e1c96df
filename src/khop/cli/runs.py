"""``khop train`` and ``khop predict``."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from khop.cli.console import Display
from khop.training.options import Invocation, Options

_Device = Annotated[
    Literal["cpu", "cuda"] | None, Option(help="By default a GPU, if there is one.")
]
_MOST_RANKS = 256


def train(
    graph: Annotated[Path, Argument(help="What `khop import` or `khop partition` wrote.")],
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder.")],
    task: Annotated[
        Literal["node", "link"] | None, Option(help="By default node, if there is a label.")
    ] = None,
    model: Annotated[
        Literal["sage", "gat", "rgcn"] | None,
        Option(help=f"The kind of layer; by default {Options.model}."),
    ] = None,
    ranks: Annotated[
        int | None, Option(min=1, max=_MOST_RANKS, metavar="K", help="Processes on this host.")
    ] = None,
    epochs: Annotated[
        int | None, Option(metavar="N", help=f"The most epochs; by default {Options.epochs}.")
    ] = None,
    cooperative: Annotated[
        bool, Option("--cooperative", help="Let the ranks share each batch's work.")
    ] = False,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    label: Annotated[str | None, Option(metavar="COL", help="The column to predict.")] = None,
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
    """Train a model to predict the nodes' classes or their links. It also runs under torchrun."""
    given = dict(locals())
    chosen = {name: given[name] for name in Options.__annotations__ if given[name] is not None}
    Options(**chosen)
    from khop.cli.ranks import launch

    launch(Invocation(graph, out, chosen, resume, overwrite, cooperative, device), ranks)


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
    graph: Annotated[Path | None, Option(help="Where the graph is, if it has moved.")] = None,
    raw_text: Annotated[
        bool, Option("--raw-text", help="Put no ' before text that looks like a formula.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the files.")] = False,
    device: _Device = None,
) -> None:
    """Write a run's predictions, with the tables' own ids and label names."""
    from khop.training import predict, team

    wanted = predict.Outputs(run, out, graph, embeddings, pairs, top, raw_text, overwrite)
    with Display("Predicting") as display:
        predict.predict(wanted, team.choose_device(device), display)
