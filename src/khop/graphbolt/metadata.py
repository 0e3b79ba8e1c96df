"""Read and check a data set's ``metadata.yaml``."""

import difflib
import os
import reprlib
from typing import Any, NamedTuple

import yaml

from khop.errors import DGLError
from khop.graphbolt.errors import CheckError
from khop.io.files import PathLike
from khop.io.yaml_files import refuse_repeated_keys

SETS = ("train_set", "validation_set", "test_set")
_MOST_BYTES = 4 << 20
# Aliases can make a short file stand for very many entries.
_MOST_ENTRIES = 200_000


class _Entry(NamedTuple):
    """The keys of a mapping. Each has a type, a tuple of choices, an entry or a list of one."""

    needed: dict[str, Any]
    optional: dict[str, Any] = {}  # noqa: RUF012


_ARRAY = {"format": ("numpy", "torch"), "path": str}
_FEATURE = _Entry(
    {"domain": ("node", "edge", "graph"), "name": str, **_ARRAY},
    {"type": str, "in_memory": bool},
)
_SET = _Entry({"data": [_Entry(_ARRAY, {"name": str, "in_memory": bool})]}, {"type": str})
_COMMON = {
    "dataset_name": str,
    "feature_data": [_FEATURE],
    "tasks": [_Entry({}, {name: [_SET] for name in SETS})],
}
_GRAPH = _Entry(
    {
        "nodes": [_Entry({"num": int}, {"type": str})],
        "edges": [_Entry({"format": ("csv", "numpy"), "path": str}, {"type": str})],
    },
    {"feature_data": [_FEATURE]},
)
_TOPOLOGY = _Entry({"type": ("FusedCSCSamplingGraph",), "path": str}, {"in_memory": bool})
RAW = _Entry({"graph": _GRAPH}, _COMMON)
PREPROCESSED = _Entry({}, {"graph_topology": _TOPOLOGY, **_COMMON})
_KINDS = {str: "text", int: "a whole number, at least 0", bool: "true or false"}


def read_yaml(path: PathLike) -> Any:
    """Return the plain data in a YAML file."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _MOST_BYTES:
            raise DGLError(f"it must be a file of at most {_MOST_BYTES >> 20} MiB.")
        with open(path, "rb") as file:
            text = file.read()
        refuse_repeated_keys(yaml.compose(text, yaml.SafeLoader))
        return yaml.safe_load(text)
    except (OSError, ValueError, RecursionError, yaml.YAMLError, DGLError) as error:
        raise DGLError(f"Cannot read {path}: {error}") from None


def _is_usable(value: Any) -> bool:
    if isinstance(value, str):
        return "\0" not in value
    return not isinstance(value, int) or 0 <= value < 2**63


def checked(data: Any, layout: _Entry, path: PathLike) -> dict[str, Any]:
    """Return a copy of ``data``, which must have ``layout``, whose entries are safe to change."""
    budget = iter(range(_MOST_ENTRIES))

    def refuse(where: str, problem: str) -> CheckError:
        return CheckError(f"{path}: {where.lstrip('.') or 'the file'} {problem}.")

    def visit(value: Any, rule: Any, where: str) -> Any:
        if next(budget, None) is None:
            raise refuse("", f"has more than {_MOST_ENTRIES} entries")
        if isinstance(rule, _Entry):
            wanted = "a mapping of names"
            if isinstance(value, dict) and all(isinstance(key, str) for key in value):
                return visit_entry(value, rule, where)
        elif isinstance(rule, list):
            wanted = 'a list, with "-" before each entry'
            if isinstance(value, list):
                return [visit(item, rule[0], f"{where}[{at}]") for at, item in enumerate(value)]
        elif isinstance(rule, tuple):
            wanted = " or ".join(map(repr, rule))
            if value in rule:
                return value
        else:
            wanted = _KINDS[rule]
            if type(value) is rule and _is_usable(value):
                return value
        raise refuse(where, f"must be {wanted}, not {reprlib.repr(value)}")

    def visit_entry(value: dict[str, Any], rule: _Entry, where: str) -> dict[str, Any]:
        rules = rule.needed | rule.optional
        for key in value.keys() - rules.keys():
            # Further keys are the user's own, unless they look like a slip for a missing one.
            if meant := difflib.get_close_matches(
                key.lower(), rules.keys() - value.keys(), 1, 0.85
            ):
                raise refuse(where, f"has the key {key!r}, which should be {meant[0]!r}")
        if missing := [key for key in rule.needed if value.get(key) is None]:
            raise refuse(where, f"needs {missing}")
        return {
            key: visit(item, rules[key], f"{where}.{key}")
            if key in rules and item is not None
            else item
            for key, item in value.items()
        }

    return visit(data, layout, "")


def set_columns(metadata: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the entry of each array in each task's sets."""
    sets = [
        part
        for task in metadata.get("tasks") or ()
        for name in SETS
        for part in task.get(name) or ()
    ]
    return [column for part in sets for column in part["data"]]
