"""The command, as a program for ``run_ranks``."""

import pytest

from khop.cli import main


def run_commands(rank, commands):
    """In each command, RANK stands for this rank's number."""
    for command in commands:
        with pytest.raises(SystemExit) as end:
            main(command.replace("RANK", str(rank)).split())
        assert not end.value.code
