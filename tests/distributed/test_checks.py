"""``checks.py`` in one process and under torchrun. ``test_hosts.py`` runs it on two hosts."""

import types

import pytest

import khop
from distributed.checks import CHECKS, load_graphs, write_graphs
from distributed.launching import PATIENT, PROGRAMS, torchrun
from distributed.named_checks import Outcomes, selected
from distributed.scenarios import CHECKS_OF_SEVERAL_RANKS

pytestmark = PATIENT


# With the lower limit, the graph's edge ids need int64 while a part's own do not.
@pytest.fixture(
    scope="module",
    params=[
        pytest.param(((1, 1, 1), 2**31 - 1), id="one part", marks=pytest.mark.slow),
        pytest.param(((4, 4, 4), 1000), id="four parts"),
    ],
)
def graphs(request, tmp_path_factory):
    parts, int32_max = request.param
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(khop.structure.ids, "INT32_MAX", int32_max)
        write_graphs(folder := tmp_path_factory.mktemp("alone") / "graphs", parts)
        yield load_graphs(folder)


@pytest.mark.parametrize("check", CHECKS)
def test_one_process_without_a_process_group(graphs, check):
    CHECKS[check](graphs)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*") if path.is_file()}


@pytest.fixture(scope="module")
def two_ranks(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("ranks")
    with pytest.MonkeyPatch.context() as patch:
        # The module's other fixture may still be in force.
        patch.setattr(khop.structure.ids, "INT32_MAX", 2**31 - 1)
        write_graphs(folder := home / "graphs", (4, 1, 3))
    before = contents(folder)

    def launch(records):
        torchrun(home, PROGRAMS / "checked.py", folder, records, KHOP_SHARE_PARTS="0")

    names = selected(request, test_ranks_under_torchrun_with_sharing_turned_off) or ["writes-plain"]
    outcomes = Outcomes(names, 2, launch)
    return types.SimpleNamespace(outcomes=outcomes, before=before, after=contents(folder))


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS_OF_SEVERAL_RANKS)
def test_ranks_under_torchrun_with_sharing_turned_off(two_ranks, check):
    two_ranks.outcomes.require(check)


@pytest.mark.slow
def test_the_ranks_leave_the_partitions_files_as_they_were(two_ranks):
    assert two_ranks.before.items() <= two_ranks.after.items()
