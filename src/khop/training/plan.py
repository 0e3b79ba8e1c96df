"""All that is settled about a run before it learns anything."""

import dataclasses
from pathlib import Path
from typing import Any

from khop.training.encoder import DERIVED, Encoder
from khop.training.labels import Label
from khop.training.message_files import Recipe
from khop.training.options import Options
from khop.training.summaries import Summary


@dataclasses.dataclass(frozen=True)
class Plan:
    """What a run trains: on which graph, known by its ``digest``, how, and from which inputs.

    Attributes:
        layer: The network's kind of layer, if the run has a network.
        is_whole: Each step sees all neighbours, which alone is done on the whole graph.
        is_rich, bins: See ``Shape``.
        reads_known: The labels of training rows are inputs for other rows.
        relation, relations: The column of the relations and their names, if messages tell them apart.
        encoders: Of the nodes, and of the edges if those are predicted.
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
    relation: str | None = None
    relations: list[str] | None = None
    summaries: list[Summary] = dataclasses.field(default_factory=list)
    encoders: list[Encoder] = dataclasses.field(default_factory=list)
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    first_columns: list[dict[str, Any]] | None = None

    def recipe(self, is_training: bool) -> Recipe:
        """Return what the messages are made with. Without a label, links are held out instead."""
        seed = self.options.seed if is_training and self.label is None else None
        return Recipe(self.relation, self.relations, self.summaries, self.label is None, seed)

    def input_columns(self) -> list[str]:
        """List the stored columns that the models read."""
        if not self.encoders:
            return [column["name"] for column in self.first_columns or ()]
        own = [x.name for encoder in self.encoders for x in encoder.columns if x.kind != DERIVED]
        return list(dict.fromkeys([*own, *(summary.column for summary in self.summaries)]))
