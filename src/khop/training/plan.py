"""All that is settled about a run before it learns anything."""

import dataclasses
from pathlib import Path
from typing import Any

from khop.training.encoder import DERIVED, Encoder
from khop.training.labels import Label
from khop.training.options import Options
from khop.training.recipe import Recipe
from khop.training.summaries import Summary


@dataclasses.dataclass(frozen=True)
class Relations:
    """What a run on a database reads of it.

    Attributes:
        tables: Their names, in the order of the plan's encoders. The targets' comes first.
        schema: The key, the time and the links of every table, even of one that is not read.
        times: By table that is read, the column of its rows' times, if it has one.
        dates: By table, the columns whose age is an input.
        links: Each a table, its column, and the table that this names.
        windows: The spans of time that rows are counted over, in microseconds.
        periods: The lengths of the cycles, such as a year, in which a target's place is an input.
        reads_lag: Targets lie past ``--until``, and by how much is an input.
        is_dated_by_rows: A target's time is that of its own row.
        has_targets: They came from a table of their own.
        examples: A hash of the targets that it was trained on.
    """

    tables: list[str]
    schema: dict[str, dict[str, Any]]
    times: dict[str, str]
    dates: dict[str, list[str]]
    links: list[list[str]]
    windows: list[int]
    periods: list[int]
    reads_lag: bool
    is_dated_by_rows: bool
    has_targets: bool
    examples: str


@dataclasses.dataclass(frozen=True)
class Plan:
    """What a run trains: on which graph, known by its ``digest``, how, and from which inputs.

    Attributes:
        layer: The network's kind of layer, if the run has a network.
        is_whole: Each step sees all neighbours, which alone is done on the whole graph.
        is_rich, bins: See ``Shape``.
        reads_known: The labels of training rows are inputs for other rows.
        baselines: The names of the other candidates.
        types, end: The types of nodes, if they are named, and the one that has the label.
        relation, relations: The column of the relations and their names, if messages have types.
        cuts: For links that are split by time, when validation and testing begin.
        encoders: Of the nodes, and of the edges if those are predicted. Or of each table.
        reading: How its tables were read, if it was given tables.
        left_out: Why each other column is no input.
        first_columns: The inputs as format version 1 lists them, if the run began in that.
    """

    graph: Path
    digest: str
    options: Options
    label: Label | None = None
    layer: str | None = None
    is_whole: bool = False
    is_rich: bool = False
    bins: int = 0
    reads_known: bool = False
    baselines: list[str] = dataclasses.field(default_factory=list)
    types: list[str] = dataclasses.field(default_factory=list)
    end: int = 0
    cuts: list[float] | None = None
    database: Relations | None = None
    relation: str | None = None
    relations: list[str] | None = None
    summaries: list[Summary] = dataclasses.field(default_factory=list)
    encoders: list[Encoder] = dataclasses.field(default_factory=list)
    reading: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    first_columns: list[dict[str, Any]] | None = None

    def recipe(self, is_training: bool) -> Recipe:
        """Return what the messages are made with. Without a label, links are held out instead."""
        recipe = Recipe(self.relation, self.relations, self.summaries, self.label is None)
        if self.label is not None or not is_training:
            return recipe
        options, by_rows = self.options, self.first_columns is not None
        recipe = recipe._replace(seed=options.seed, split=options.split, by_rows=by_rows)
        return recipe._replace(at=options.at, cuts=self.cuts)

    def input_columns(self) -> list[str]:
        """List the stored columns that the models read."""
        if not self.encoders:
            return [column["name"] for column in self.first_columns or ()]
        own = [x.name for encoder in self.encoders for x in encoder.columns if x.kind != DERIVED]
        return list(dict.fromkeys([*own, *(summary.column for summary in self.summaries)]))
