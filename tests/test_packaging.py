"""What the two distributions declare. ``make platforms`` and ``make wheels`` try it for real."""

import pathlib
import sys

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import dgl
import khop

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = pathlib.Path(__file__).parents[1]
KHOP, DGL = (
    tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
    for folder in (ROOT, ROOT / "compat")
)


def by_name(lines):
    return {found.name.lower(): found for found in map(Requirement, lines)}


def test_dgl_asks_for_exactly_this_khop():
    assert str(by_name(DGL["dependencies"])["khop"].specifier) == f"=={khop.__version__}"
    assert DGL["version"] == dgl.__version__
    assert DGL["requires-python"] == KHOP["requires-python"]


def test_the_lowest_constraints_are_the_declared_bounds():
    extras = KHOP["optional-dependencies"]
    declared = by_name(
        [*KHOP["dependencies"], *extras["onnx"], *extras["rdf"], *DGL["dependencies"]]
    )
    del declared["khop"]
    lines = (ROOT / "constraints-lowest.txt").read_text("utf-8").splitlines()
    pinned = by_name(line for line in lines if not line.startswith("#"))

    def versions(requirements):
        return {
            name: [Version(bound.version) for bound in requirement.specifier]
            for name, requirement in requirements.items()
        }

    assert versions(pinned) == versions(declared)


@pytest.mark.parametrize(
    ("system", "machine", "python", "has_wheel"),
    [
        ("linux", "x86_64", "3.10", True),
        ("darwin", "arm64", "3.14", True),
        ("linux", "x86_64", "3.15", False),
        ("linux", "aarch64", "3.12", False),
        ("win32", "AMD64", "3.12", False),
    ],
)
def test_pymetis_is_asked_for_only_where_it_has_a_wheel(system, machine, python, has_wheel):
    place = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    assert by_name(KHOP["dependencies"])["pymetis"].marker.evaluate(place) == has_wheel
