"""Fail if code outside `khop/core` uses a private field or method of the graph class."""

import ast
import pathlib
import sys
from collections.abc import Iterator

ROOT = pathlib.Path(__file__).parents[1]
CORE = ROOT / "src/khop/core"


def private_names() -> set[str]:
    """Return the private members of the graph's classes, from `ContentsHolder` down."""
    classes = [
        node
        for path in CORE.glob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef)
    ]
    chain, names = ["ContentsHolder"], set()
    for name in chain:
        chain += [node.name for node in classes if name in map(ast.unparse, node.bases)]
        for member in next(node for node in classes if node.name == name).body:
            targets = getattr(member, "targets", [getattr(member, "target", None)])
            names |= {getattr(member, "name", ""), *(getattr(x, "id", "") for x in targets)}
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


def uses(source: str, names: set[str]) -> Iterator[tuple[int, str]]:
    """Yield the line and the name of each use. A module may have members of its own so named."""
    nodes = list(ast.walk(ast.parse(source)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {
        node.id if isinstance(node, ast.Name) else node.attr
        for node in nodes
        if isinstance(node, ast.Attribute | ast.Name) and isinstance(node.ctx, ast.Store)
    }
    for node in nodes:
        if isinstance(node, ast.Constant) and node.value == "_contents":
            yield node.lineno, node.value
        elif isinstance(node, ast.Attribute) and node.attr in names:
            is_own = ast.unparse(node.value) == "self" or node.attr in own
            if node.attr == "_contents" or not is_own:
                yield node.lineno, node.attr


if __name__ == "__main__":
    names = private_names()
    found = [
        f"{path.relative_to(ROOT)}:{line}: {name} is private to khop.core; see core/interface.py"
        for path in sorted([*ROOT.glob("src/khop/**/*.py"), *ROOT.glob("compat/dgl/**/*.py")])
        if CORE not in path.parents
        for line, name in uses(path.read_text("utf-8"), names)
    ]
    sys.exit("\n".join(found) or None)
