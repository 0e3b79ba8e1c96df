import pytest

import khop
from cooperation import program
from cooperation.comparing import plain_graph
from distributed.launching import PATIENT, run_ranks
from distributed.named_checks import Outcomes, selected
from khop.dataloading import DataLoader, LaborSampler, ShaDowKHopSampler

pytestmark = PATIENT


@pytest.fixture(scope="module", params=[1, 2, 3, 4], ids="{} ranks".format)
def outcomes(request, tmp_path_factory):
    size, folder = request.param, tmp_path_factory.mktemp("parts")
    khop.distributed.partition_graph(plain_graph(), "plain", 3, folder)

    def launch(records):
        run_ranks(size, program.run_rank, records, folder / "plain.json", KHOP_SHARE_PARTS="0")

    return Outcomes(selected(request, test_ranks_compute_what_one_process_does), size, launch)


@pytest.mark.slow
@pytest.mark.parametrize("check", program.checks(config=None))
def test_ranks_compute_what_one_process_does(outcomes, check):
    outcomes.require(check)


@pytest.mark.parametrize(
    "sampler", [ShaDowKHopSampler([2]), LaborSampler([2], importance_sampling=1)]
)
def test_a_sampler_that_needs_the_whole_batch_is_refused(sampler):
    with pytest.raises(khop.DGLError, match="cooperat"):
        DataLoader(plain_graph(), [0], sampler, cooperative=True)
