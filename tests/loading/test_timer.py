import pytest

from khop.loading import timer


@pytest.fixture
def take(monkeypatch):
    """Run jobs that each last as many milliseconds as they say, on a clock of the test's own."""
    now, own = [0.0], timer.BatchTimer()
    monkeypatch.setattr(timer, "perf_counter", lambda: now[0])

    def prepare(milliseconds):
        now[0] += milliseconds / 1000
        return milliseconds

    def run(durations, relations=1):
        jobs = iter(durations)
        return list(own.while_brief(prepare, jobs, relations)), list(jobs)

    return run


def test_single_long_batches_change_nothing(take):
    assert take([900, 1, 50, 1]) == ([900, 1, 50, 1], [])


def test_two_long_batches_leave_the_rest_and_later_epochs_to_threads(take):
    assert take([1, 9, 9, 1, 2]) == ([1, 9, 9], [1, 2])
    assert take([1, 1]) == ([], [1, 1])


def test_more_relations_allow_longer_batches(take):
    assert take([9, 9, 9], relations=18) == ([9, 9, 9], [])
