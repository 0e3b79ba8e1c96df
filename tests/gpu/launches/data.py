"""Each kernel that samples, relabels, converts or gathers, with and without its options."""

import torch


def launch_all(device):
    from khop.kernels.gpu import (
        compress,
        farthest,
        gather,
        labor,
        pick,
        ranked,
        relabel,
        slicing,
        slots,
        softplus,
        temporal,
        walk,
        weighted,
    )

    rows = torch.arange(3, device=device)
    indptr = torch.tensor([0, 50, 50, 90], dtype=torch.int32, device=device)
    indices = torch.arange(90, dtype=torch.int32, device=device)
    weights = torch.ones(90, dtype=torch.float64, device=device)
    slicing.slice_rows(indptr, indices, indices, rows)
    pick.pick_uniform(indptr, indices, None, rows, rows, 15, False, 1, rows)
    pick.pick_uniform(indptr, indices, None, rows, rows, 40, False, 1, rows)
    relabel.relabel_ids(rows, [indices], 90)
    compress.expand_edges(indptr, indices, indices)
    compress.count_ids(indices, 90)
    labor.pick_by_variate(indptr, indices, rows, None, 5, 1, 2, 0.5)
    ranked.variates_of(indices, 1, 2, 0.5)
    for replace in (False, True):
        weighted.pick_weighted(indptr, weights, rows, 5, replace, 1)
    temporal.find_spans(indptr, indices.long(), rows, rows, None, 5)
    temporal.find_spans(indptr, weights, rows, weights[:3], weights[:3], 90)
    gather.gather_rows(indices, rows)
    gather.gather_rows(weights.view(3, 30), rows)
    slots.find(*(rows.repeat(8).view(3, 8) for _ in range(2)), rows, 1)
    starts, stops = rows[:1].int(), torch.zeros(2, dtype=torch.float64)
    for edges in ((indptr, indices % 3, None, None), (indptr, indices % 3, indices, weights)):
        walk.walk_paths([edges], stops.long(), stops, starts, 1, edges[2] is not None)
        walk.walk_second_order(edges, (indptr, indices), starts, 2, 2.0, 0.5, 1)
    for values in (weights, weights.float()):
        farthest.farthest_points(values.view(3, 10, 3), rows, 2)
        softplus.softplus(values, 1.0, 20.0, 0.5)
        softplus.softplus_slope(values, values, 1.0, 20.0)
        softplus.softplus_curve(values, values, values, 1.0, 20.0)
