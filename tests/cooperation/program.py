"""One rank of the tests of cooperation."""

import datetime
import functools

import torch.distributed as dist

from cooperation import with_graphbolt, with_loaders, with_times
from distributed.named_checks import run_checks


def checks(config):
    """Return all checks by name. ``config`` is the JSON file of the plain graph in parts."""
    return {
        **{f"graphbolt-{name}": check for name, check in with_graphbolt.CHECKS.items()},
        **{f"loaders-{name}": check for name, check in with_loaders.CHECKS.items()},
        "loaders-partition": functools.partial(with_loaders.check_partition, config),
        **{f"times-{name}": check for name, check in with_times.CHECKS.items()},
        "times-partition": functools.partial(with_times.check_partition, config),
    }


def run_rank(_, records, config):
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=300))
    run_checks(checks(config), records)
    dist.barrier()
