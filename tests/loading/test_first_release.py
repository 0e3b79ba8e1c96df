"""Batches, saved positions and pickles of the first release are still what they were."""

import itertools
import json
import pickle

import pytest

import khop
from distributed.launching import PATIENT, run_ranks
from loading import recorded

ALONE = json.loads((recorded.FILES / "alone.json").read_text())
POSITIONS = json.loads((recorded.FILES / "positions.json").read_text())


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return recorded.write_parts(tmp_path_factory.mktemp("parts"))


@pytest.fixture(scope="module")
def loaders():
    return {"dataloading": recorded.classic(), "graphbolt": recorded.pipelines()}


@pytest.mark.parametrize("case", ALONE)
def test_batches(case, loaders, config):
    group, name = case.split(": ")
    # A test leaves its job when it ends, so each opens the parts anew.
    makers = recorded.on_parts(config) if group == "parts" else loaders[group]
    assert recorded.two_epochs(makers[name]) == ALONE[case]


@pytest.mark.parametrize("name", POSITIONS)
def test_saved_positions_resume(name, config):
    loader = recorded.resumable(config)[name]()
    loader.load_state_dict(POSITIONS[name]["state"])
    assert recorded.digest(itertools.chain(list(loader), loader)) == POSITIONS[name]["rest"]


def test_a_pickled_minibatch_opens():
    saved = pickle.loads((recorded.FILES / "minibatch.pkl").read_bytes())
    assert isinstance(saved, khop.graphbolt.MiniBatch)
    assert recorded.digest([saved]) == recorded.digest([recorded.pickled_batch()])


@pytest.mark.slow
@PATIENT
def test_batches_of_two_ranks(config, tmp_path):
    run_ranks(2, recorded.as_rank, config, tmp_path, KHOP_SHARE_PARTS="0")
    for name in ("rank0.json", "rank1.json"):
        found, due = (json.loads((at / name).read_text()) for at in (tmp_path, recorded.FILES))
        assert found == due
