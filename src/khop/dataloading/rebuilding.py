"""Understand the call by which Lightning copies a loader, to predict or to overfit.

It passes the first loader's arguments, or else its attributes, and PyTorch's two samplers.
"""

import warnings
from typing import Any

from torch.utils.data import SequentialSampler, default_convert

from khop.errors import DGLWarning
from khop.loading.seeds import SeedBatches


def is_rebuilt(options: dict[str, Any]) -> bool:
    """Say whether ``options`` name both of PyTorch's samplers, and ask only for the given order."""
    if not {"sampler", "batch_sampler"} <= options.keys() or options["batch_sampler"] is not None:
        return False
    return options["sampler"] is None or type(options["sampler"]) is SequentialSampler


def settings_of_copy(
    options: dict[str, Any], batch_size: int, drop_last: bool, shuffle: bool
) -> tuple[int, bool, bool]:
    """Take Lightning's additions out of ``options``, and return the three settings meant."""
    del options["sampler"], options["batch_sampler"]
    if options.get("collate_fn") is default_convert:
        del options["collate_fn"]
    # The attributes that PyTorch keeps describe a loader of whole batches.
    if isinstance(seeds := options.pop("dataset", None), SeedBatches):
        batch_size, drop_last = seeds.batch_size, seeds.drop_last
    if shuffle:
        message = "A DataLoader given sampler=None and batch_sampler=None does not shuffle."
        warnings.warn(message, DGLWarning, 3)
    return batch_size, drop_last, False
