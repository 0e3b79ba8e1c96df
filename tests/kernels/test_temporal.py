import pytest
import torch

from kernels.cases import matrix, spans

DEGREES = [0, 1, 2, 3, 0, 64, 65, 300, 0]


def case(dtype, time_dtype, count):
    indptr = matrix(DEGREES, dtype)[0]
    rows = [torch.randint(-20, 20, (n,)).sort(descending=True).values for n in DEGREES]
    before = torch.randint(-22, 23, (count,))
    times = [
        x.to(time_dtype) for x in (torch.cat(rows), before, before - torch.randint(30, (count,)))
    ]
    return indptr, times[0], torch.randint(len(DEGREES), (count,), dtype=dtype), *times[1:]


def by_definition(indptr, times, rows, before, after, most):
    owned, times = spans(indptr), times.tolist()
    lows = [-99] * len(rows) if after is None else after.tolist()
    return [
        [at for at in range(len(times))[owned[row]] if low < times[at] < high][:most]
        for row, low, high in zip(rows.tolist(), lows, before.tolist(), strict=True)
    ]


def positions(found):
    assert (found[::2] <= found[1::2]).all()
    return [list(range(*ends)) for ends in found.view(-1, 2).tolist()]


@pytest.mark.parametrize(
    ("dtype", "time_dtype"), [(torch.int32, torch.int64), (torch.int64, torch.float64)]
)
@pytest.mark.parametrize("has_window", [False, True])
@pytest.mark.parametrize(("count", "most"), [(0, 3), (1, 0), (64, 4), (150, 500)])
def test_spans_hold_the_latest_entries_within_the_window(
    backend, dtype, time_dtype, has_window, count, most
):
    *arguments, after = case(dtype, time_dtype, count)
    arguments += [after if has_window else None, most]
    found = backend.find_spans(*arguments)
    assert found.dtype == dtype and positions(found) == by_definition(*arguments)


def test_threads_agree(backend, on_any_threads):
    arguments = (*case(torch.int32, torch.int64, 200), 7)
    assert positions(on_any_threads(backend.find_spans, *arguments)) == by_definition(*arguments)


def test_times_that_a_double_would_round(backend):
    times, rows = torch.tensor([2, 1, 0]) + 2**62, torch.zeros(2, dtype=torch.int32)
    found = backend.find_spans(torch.tensor([0, 3]).int(), times, rows, times[:2], None, 3)
    assert positions(found) == [[1, 2], [2]]
