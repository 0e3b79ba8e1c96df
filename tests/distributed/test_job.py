import signal

import pytest

from distributed import scenarios
from distributed.launching import PATIENT, exit_codes, run_ranks, started
from partitioned import plain_graph, write_parts

pytestmark = [PATIENT, pytest.mark.slow]


@pytest.fixture
def config(tmp_path):
    return write_parts(plain_graph(), "plain", 2, tmp_path)[0]


def test_ranks_that_have_ended_still_serve(tmp_path):
    config, twin = write_parts(plain_graph(), "plain", 2, tmp_path)
    expected = twin.ndata["test_mask"].tolist()
    run_ranks(2, scenarios.one_outlasts_the_others, config, expected, KHOP_SHARE_PARTS="0")


@pytest.mark.parametrize(("how", "code"), [("raise", 1), ("SIGKILL", -signal.SIGKILL)])
def test_a_crash_ends_the_job_and_is_named(config, how, code):
    with started(2, scenarios.one_fails, config, how, KHOP_SHARE_PARTS="0") as ranks:
        assert exit_codes(ranks) == [7, code]


def test_a_stopped_rank_is_named_after_the_timeout(config):
    with started(2, scenarios.one_fails, config, "SIGSTOP", KHOP_SHARE_PARTS="0") as ranks:
        assert exit_codes(ranks[:1]) == [7]


@pytest.mark.parametrize(("ending", "code"), [("return", 1), ("exit_client", 7)])
def test_a_rank_that_freezes_fails_one_that_has_finished(config, ending, code):
    with started(2, scenarios.one_freezes_at_the_end, config, ending) as ranks:
        assert exit_codes(ranks[:1]) == [code]


def test_the_job_holds_the_process_group_so_that_no_model_is_its_last_owner(config):
    with started(2, scenarios.destroy_the_group, config) as ranks:
        assert exit_codes(ranks) == [0, 0]


@pytest.mark.parametrize("ending", ["return", "exit_client"])
def test_a_rank_that_ends_early_fails_collectives_but_keeps_serving(config, ending):
    program = scenarios.one_skips_a_collective
    with started(2, program, config, ending, KHOP_SHARE_PARTS="0") as ranks:
        assert exit_codes(ranks) == [0, 0]


def test_a_rank_that_never_opens_the_graph_is_named(config):
    with started(3, scenarios.one_never_comes, config, KHOP_TIMEOUT="5") as ranks:
        assert exit_codes(ranks) == [0, 0, 0]


def test_a_rank_may_vanish_as_soon_as_it_has_passed_a_barrier(config):
    with started(4, scenarios.all_vanish_after_a_barrier, config) as ranks:
        assert exit_codes(ranks) == [0] * 4


def test_ranks_that_differ_in_their_secrets_are_told(config):
    with started(2, scenarios.one_has_a_token, config) as ranks:
        assert exit_codes(ranks) == [0, 0]
