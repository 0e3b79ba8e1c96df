"""Take a model's arguments apart into named tensors, and put them together again."""

import inspect
import keyword
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from khop.core import DGLGraph, Frame, contents
from khop.core.interface import Contents, new_contents, set_contents
from khop.errors import DGLError
from khop.structure import Relation
from khop.structure.ids import check_range

Tensors = Mapping[str, Tensor]
_Builder = Callable[[Tensors], Any]
_SETTINGS = (bool, int, float, str, type(None), torch.dtype, torch.device)


class Slot(NamedTuple):
    """What a tensor is to the model.

    Attributes:
        role: "tensor" for an argument. Of a graph: "nodes", whose length is a number of nodes,
            "src" or "dst", "feature", or "sizes" for the rows of each member of a batch.
        rows: For "dst" and "feature", the slot whose length this one has.
        counted: The slot whose rows are numbered by "src" or "dst", or divided up by "sizes".
    """

    role: str
    rows: str | None = None
    counted: str | None = None


class Arguments:
    """One call's arguments.

    Attributes:
        slots: By name, each tensor that the arguments hold.
        settings: All that is not a tensor, by where it stands.
        blocks: For each type of a block, the slots of its destinations and of the sources that
            they are among.
    """

    def __init__(self, model: nn.Module, args: Any, kwargs: Mapping[str, Any] | None) -> None:
        if not isinstance(args, tuple):
            raise DGLError(f'"args" must be a tuple, such as (g, x), not {type(args).__name__}.')
        try:
            bound = inspect.signature(model.forward).bind(*args, **(kwargs or {}))
        except TypeError as error:
            raise DGLError(f"{type(model).__name__} cannot take the arguments: {error}.") from None
        self.slots: dict[str, Slot] = {}
        self.settings: dict[str, Any] = {}
        self.blocks: list[tuple[str, str]] = []
        self._readers: dict[str, Callable[[], Tensor]] = {}
        self._is_one_graph = _count_graphs(bound.arguments) == 1
        self._signature = bound.signature
        self._builders = {name: self._part(name, value) for name, value in bound.arguments.items()}

    def read(self, names: Iterable[str]) -> dict[str, Tensor]:
        """Return the tensors of these names."""
        return {name: self._readers[name]().detach() for name in names}

    def call(self, model: nn.Module, tensors: Tensors) -> Any:
        """Call ``model`` on arguments of the same form, made of ``tensors``.

        Batch sizes may be missing.
        """
        for dst, src in self.blocks:
            torch._check(tensors[dst].shape[0] <= tensors[src].shape[0])
        values: Any = {name: build(tensors) for name, build in self._builders.items()}
        bound = inspect.BoundArguments(self._signature, values)
        return model(*bound.args, **bound.kwargs)

    def _add(self, words: Iterable[Any], slot: Slot, read: Callable[[], Tensor]) -> str:
        name = new_name(words, self.slots)
        self.slots[name], self._readers[name] = slot, read
        return name

    def _part(self, path: str, value: Any) -> _Builder:
        if isinstance(value, DGLGraph):
            return self._graph("" if self._is_one_graph else path, value)
        if isinstance(value, Tensor):
            if value.layout != torch.strided:
                raise DGLError(f'Cannot export the argument "{path}", a sparse tensor.')
            name = self._add([path], Slot("tensor"), lambda: value)
            return lambda tensors: tensors[name]
        if isinstance(value, Mapping):
            parts = {key: self._part(joined([path, key]), item) for key, item in value.items()}
            return lambda tensors: {key: build(tensors) for key, build in parts.items()}
        if isinstance(value, list | tuple):
            items = [self._part(f"{path}_{index}", item) for index, item in enumerate(value)]
            kind = getattr(value, "_make", type(value))
            return lambda tensors: kind([build(tensors) for build in items])
        if not isinstance(value, _SETTINGS):
            raise DGLError(
                f'Cannot export the argument "{path}", a {type(value).__name__}. Arguments are '
                "graphs, tensors, numbers, strings, and lists, tuples and dicts of those."
            )
        self.settings[path] = value
        return lambda _: value

    def _graph(self, prefix: str, graph: DGLGraph) -> _Builder:
        whole = contents(graph)
        schema = whole.schema
        self.settings[joined([prefix, "types"])] = (schema.ntypes, schema.etypes)
        nodes = [self._nodes(prefix, whole, index) for index in range(len(schema.ntypes))]
        edges = [self._edges(prefix, whole, index, nodes) for index in range(len(schema.etypes))]
        for ntype in (
            sorted(schema.dst_ids.keys() & schema.src_ids.keys()) if schema.is_block else ()
        ):
            dst, src = schema.dst_ids[ntype], schema.src_ids[ntype]
            if whole.num_nodes[dst] <= whole.num_nodes[src]:
                self.blocks.append((nodes[dst].rows, nodes[src].rows))

        def build(tensors: Tensors) -> DGLGraph:
            counts = [tensors[names.rows].shape[0] for names in nodes]
            relations = []
            for names, ends in zip(edges, schema.ends, strict=True):
                for name, end in zip(names.ends, ends, strict=True):
                    check_range(tensors[name], counts[end], name)
                src, dst = (tensors[name] for name in names.ends)
                torch._check(src.shape[0] == dst.shape[0])
                relations.append(Relation.from_coo(src, dst, counts[ends[0]], counts[ends[1]]))
            frames = [[names.frame(tensors) for names in side] for side in (nodes, edges)]
            sizes = [_batch_sizes(side, tensors, whole.idtype) for side in (nodes, edges)]
            built = object.__new__(type(graph))
            vars(built).update({name: _LeftBehind(name) for name in vars(graph)})
            parts: Any = (*frames, whole.formats, *sizes)
            set_contents(built, new_contents(schema, counts, relations, whole.idtype, *parts))
            return built

        return build

    def _nodes(self, prefix: str, whole: Contents, index: int) -> "_Type":
        schema, count = whole.schema, whole.num_nodes[index]
        side = "" if schema.block_split is None else "src" if index < schema.block_split else "dst"
        label = schema.ntypes[index] if len(set(schema.ntypes)) > 1 else ""
        rows = self._add(
            [prefix, side, "nodes", label],
            Slot("nodes"),
            lambda: torch.arange(count, device=whole.device),
        )
        frame, sizes = whole.node_frames[index], whole.batch_nodes
        features = self._features([prefix, f"{side or 'n'}data"], label, frame, rows)
        words = [prefix, "batch_num", side, "nodes", label]
        sizes_name = self._sizes(words, whole, sizes, index, count, rows)
        return _Type(rows, (), features, sizes_name, frame.initializers)

    def _edges(self, prefix: str, whole: Contents, index: int, nodes: list["_Type"]) -> "_Type":
        etypes, relation = whole.schema.etypes, whole.relations[index]
        is_distinct = sum(etype[1] == etypes[index][1] for etype in etypes) == 1
        label = "" if len(etypes) == 1 else etypes[index][1] if is_distinct else etypes[index]
        at_src, at_dst = (nodes[end].rows for end in whole.schema.ends[index])

        def read(end: int) -> Callable[[], Tensor]:
            return lambda: relation.coo()[end].to(torch.int64, copy=True)

        src = self._add([prefix, "src", label], Slot("src", None, at_src), read(0))
        dst = self._add([prefix, "dst", label], Slot("dst", src, at_dst), read(1))
        frame, words = whole.edge_frames[index], [prefix, "batch_num_edges", label]
        features = self._features([prefix, "edata"], label, frame, src)
        sizes = self._sizes(words, whole, whole.batch_edges, index, relation.num_edges, src)
        return _Type(src, (src, dst), features, sizes, frame.initializers)

    def _features(self, words: list[str], label: Any, frame: Frame, rows: str) -> dict[str, str]:
        def read(key: str) -> Callable[[], Tensor]:
            return lambda: frame[key]

        slot = Slot("feature", rows)
        return {key: self._add([*words, key, label], slot, read(key)) for key in frame}

    def _sizes(
        self, words: list[Any], whole: Contents, known: Any, index: int, total: int, rows: str
    ) -> str | None:
        if known is not None and index not in known:
            return None
        sizes = torch.tensor([total], device=whole.device) if known is None else known[index].long()
        return self._add(words, Slot("sizes", None, rows), lambda: sizes)


class _LeftBehind:
    """Stands for an attribute that was set on the example's graph, and is no input."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise DGLError(f'the attribute "{self._name}" of a graph is no input. Pass it beside it.')

    __getattr__ = __getitem__ = __bool__ = __eq__ = __call__ = _refuse
    __torch_function__ = __radd__ = __rmul__ = __add__ = __mul__ = _refuse


class _Type(NamedTuple):
    """The slots of one node type or relation."""

    rows: str
    ends: tuple[str, ...]
    features: dict[str, str]
    sizes: str | None
    initializers: Any

    def frame(self, tensors: Tensors) -> Frame:
        frame = Frame(tensors[self.rows].shape[0], None, self.initializers)
        frame.update({key: tensors[name] for key, name in self.features.items()})
        return frame


def _batch_sizes(types: list[_Type], tensors: Tensors, idtype: torch.dtype) -> dict[int, Tensor]:
    return {
        index: tensors[names.sizes].to(idtype)
        for index, names in enumerate(types)
        if names.sizes is not None and names.sizes in tensors
    }


def _count_graphs(value: Any) -> int:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(map(_count_graphs, value))
    return isinstance(value, DGLGraph)


def joined(words: Iterable[Any]) -> str:
    """Return ``words``, which may be tuples or empty, with underscores between them."""
    texts = [joined(word) if isinstance(word, tuple) else str(word) for word in words]
    return "_".join(filter(None, texts))


def new_name(words: Iterable[Any], taken: Any) -> str:
    """Return a Python identifier made of ``words`` that is not in ``taken``."""
    name = re.sub(r"[\W_]+", "_", joined(words), flags=re.ASCII).strip("_")
    name = name if name.isidentifier() else f"input_{name}"
    while name in taken or keyword.iskeyword(name) or name == "self":
        name += "_"
    return name
