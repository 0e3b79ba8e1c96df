"""Methods of the graph class that are functions of later layers, such as ``g.subgraph``.

Those layers import the class, so it can import them only on first use. From then on the method is
the function itself, with its own signature and docstring.
"""

import importlib
from typing import Any


class LaterModule:
    """Stands for a module of khop in the body of a class, where its functions become methods."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, function: str) -> "_Method":
        if function.startswith("__"):
            raise AttributeError(function)
        return _Method(f"khop.{self._name}", function)


class _Method:
    def __init__(self, module: str, function: str) -> None:
        self._module, self._function = module, function
        self._places: list[tuple[type, str]] = []

    def __set_name__(self, owner: type, name: str) -> None:
        self._places.append((owner, name))

    def __get__(self, graph: object, kind: type | None = None) -> Any:
        function = getattr(importlib.import_module(self._module), self._function)
        for owner, name in self._places:
            if vars(owner).get(name) is self:
                setattr(owner, name, function)
        return function.__get__(graph, kind)
