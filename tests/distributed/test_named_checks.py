import pytest

from distributed import scenarios
from distributed.launching import PATIENT, run_ranks
from distributed.named_checks import Outcomes

pytestmark = [PATIENT, pytest.mark.slow]


def test_a_failure_or_a_crash_on_one_rank_is_that_checks_alone():
    names = ["first", "raises", "between", "crashes", "last"]
    outcomes = Outcomes(names, 2, lambda records: run_ranks(2, scenarios.some_fail, records))
    assert outcomes.passed == {"first", "between", "last"}
    with pytest.raises(pytest.fail.Exception, match="(?s)Rank 1: Traceback.*ZeroDivisionError"):
        outcomes.require("raises")
    with pytest.raises(pytest.fail.Exception, match="-9"):
        outcomes.require("crashes")
