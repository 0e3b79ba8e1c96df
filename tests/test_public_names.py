"""Run this file to rewrite both lists of names. What was released must never leave them."""

import importlib
import inspect
import pathlib

import khop
from dgl._tables import MODULES  # Importing dgl also adds the old methods to the graph class.

LISTING = pathlib.Path(__file__).with_name("public_names.txt")
DGL_LISTING = LISTING.with_name("dgl_names.txt")


def public_values():
    """Yield each public name with its value; of a class, also the members that khop defines."""
    modules = ["khop", *(f"khop.{name}" for name in khop._LAZY_PACKAGES)]
    for path in modules:
        module = importlib.import_module(path)
        for name in [*module.__all__, *(khop._LAZY_NAMES if module is khop else ())]:
            value = getattr(module, name)
            if inspect.ismodule(value):
                modules += [] if value.__name__ in modules else [value.__name__]
                continue
            yield f"{path}.{name}", value
            for base in value.__mro__ if inspect.isclass(value) else ():
                for member in vars(base) if base.__module__.startswith("khop.") else ():
                    if not member.startswith("_"):
                        yield f"{path}.{name}.{member}", getattr(value, member)


def line_of(name, value):
    function = value.__init__ if inspect.isclass(value) else value
    if not inspect.isfunction(function) or not function.__module__.startswith("khop."):
        return name
    parameters = inspect.signature(function).parameters
    return f"{name}({', '.join(key for key in parameters if key != 'self')})"


def listing():
    return sorted({line_of(name, value) for name, value in public_values()})


def dgl_listing():
    """Return a line for each of DGL's module paths, with the names in it."""
    modules = {path: importlib.import_module(path) for path in sorted(MODULES)}
    return [" ".join([f"{path}:", *sorted(module.__all__)]) for path, module in modules.items()]


def test_the_names_of_dgl_are_those_listed():
    assert dgl_listing() == DGL_LISTING.read_text().splitlines()


def test_the_public_names_are_those_listed():
    assert listing() == LISTING.read_text().splitlines()


def test_public_functions_and_classes_have_docstrings():
    documented = (inspect.isfunction, inspect.isclass)
    bare = [
        name
        for name, value in public_values()
        if any(test(value) for test in documented) and not inspect.getdoc(value)
    ]
    assert bare == []


if __name__ == "__main__":
    LISTING.write_text("\n".join(listing()) + "\n")
    DGL_LISTING.write_text("\n".join(dgl_listing()) + "\n")
