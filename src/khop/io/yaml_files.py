"""What every reader of a YAML file checks."""

from typing import Any

from khop.errors import DGLError


def refuse_repeated_keys(root: Any) -> None:
    """YAML would keep only the last, as when the dash before a second file is forgotten."""
    pending, seen = [root], set()
    while pending:
        node = pending.pop()
        if node is None or node.id == "scalar" or id(node) in seen:
            continue
        seen.add(id(node))
        if node.id == "sequence":
            pending += node.value
            continue
        names = set()
        for key, value in node.value:
            if key.id == "scalar":
                if key.value in names:
                    raise DGLError(f"line {key.start_mark.line + 1} repeats {key.value!r}.")
                names.add(key.value)
            pending.append(value)
