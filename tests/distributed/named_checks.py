"""Let one launch of several ranks serve many checks, each of which passes or fails by itself.

A failed check leaves the ranks out of step, so it ends the launch and another runs the rest.
"""

import faulthandler
import json
import os
import pathlib
import tempfile
import time
import traceback

import pytest

_SECONDS_FOR_A_CHECK = 300


def run_checks(checks, records, *arguments):
    """On a rank, call those of ``checks``, a dict by name, that the folder ``records`` asks for."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    for index, name in enumerate(json.loads((records / "names.json").read_text())):
        with (records / f"{index}.{rank}.log").open("w") as log:
            faulthandler.dump_traceback_later(_SECONDS_FOR_A_CHECK, exit=True, file=log)
            try:
                checks[name](*arguments)
            except BaseException:
                print(traceback.format_exc(), file=log, flush=True)
                os._exit(1)
            (records / f"{index}.{rank}.passed").touch()
            while not _has_passed(records, index, size):
                time.sleep(0.01)
            faulthandler.cancel_dump_traceback_later()


class Outcomes:
    """Calls ``launch(records)`` until each of ``names`` has passed or failed on ``size`` ranks.

    ``launch`` starts ranks that call ``run_checks``, and asserts that they end well.
    """

    def __init__(self, names, size, launch):
        self.passed, self.failures, pending = set(), {}, list(names)
        while pending:
            with tempfile.TemporaryDirectory() as folder:
                pending = self._attempt(pending, size, launch, pathlib.Path(folder))

    def require(self, name):
        """Fail the calling test, with the ranks' tracebacks, unless the check passed."""
        if name not in self.passed:
            pytest.fail(self.failures[name], pytrace=False)

    def _attempt(self, names, size, launch, records):
        (records / "names.json").write_text(json.dumps(names))
        error = None
        try:
            launch(records)
        except AssertionError as caught:
            error = caught
        for index, name in enumerate(names):
            if logs := sorted(records.glob(f"{index}.*.log")):
                if _has_passed(records, index, size):
                    self.passed.add(name)
                    continue
                traces = [f"Rank {log.name.split('.')[1]}: {log.read_text()}" for log in logs]
                self.failures[name] = "\n".join([*traces, f"The launch: {error}"])
                return names[index + 1 :]
            raise error or AssertionError(f"The ranks ended before {name}.")
        if error:
            raise error
        return []


def selected(request, test):
    """Return the values of ``check`` with which pytest is to run the function ``test``."""
    items = [item for item in request.session.items if getattr(item, "function", None) is test]
    return list(dict.fromkeys(item.callspec.params["check"] for item in items))


def _has_passed(records, index, size):
    return all((records / f"{index}.{rank}.passed").exists() for rank in range(size))
