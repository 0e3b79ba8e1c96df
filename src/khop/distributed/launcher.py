"""Notice that DGL's launcher started this process. The `dgl` distribution does the rest."""

import importlib
import os
from collections.abc import Sequence
from typing import Any

from khop.errors import DGLError

_SUPPORT = "dgl._legacy.launcher"
_membership: Any = None


class DistGraphServer:
    """A server process of a job that is launched as DGL launches it.

    ``initialize`` runs one where ``DGL_ROLE`` is "server". It holds no data: each trainer's host
    needs its parts on disk.

    Args:
        server_id: Counts through the hosts, from 0.
        ip_config: A file with a line "ADDRESS" or "ADDRESS PORT" for each host.
        num_servers: The servers on each host.
        num_clients: The trainers on all hosts, and ``DGL_NUM_SAMPLER`` more for each.
        part_config: The partition's JSON file, which trainers then need not name.
        disable_shared_mem, graph_format, use_graphbolt: Hints without effect.
    """

    def __init__(
        self,
        server_id: int,
        ip_config: str | os.PathLike[str],
        num_servers: int,
        num_clients: int,
        part_config: str | os.PathLike[str],
        disable_shared_mem: bool = False,
        graph_format: str | Sequence[str] = ("csc", "coo"),
        use_graphbolt: bool = False,
    ) -> None:
        self._server = _support().Server(
            server_id, ip_config, num_servers, num_clients, part_config
        )

    def start(self) -> None:
        """Return when the trainers have ended. Raise if they do not all come."""
        self._server.start()


def follow_launcher(ip_config: Any) -> None:
    """Serve and exit, or check in as a trainer, if the environment is that of DGL's launcher."""
    global _membership
    if os.environ.get("DGL_ROLE") == "server":
        _support().serve()
    if os.environ.get("DGL_DIST_MODE", "standalone") != "standalone":
        _membership = _membership or _support().Membership()
        _membership.join(ip_config)


def leave_launcher() -> None:
    """Let the launcher's servers end, if there are any."""
    if _membership is not None:
        _membership.leave()


def _support() -> Any:
    try:
        return importlib.import_module(_SUPPORT)
    except ImportError as error:
        raise DGLError(
            f"DGL's launcher needs khop's own `dgl` distribution; install it beside khop. ({error})"
        ) from None
