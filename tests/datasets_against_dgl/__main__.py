"""Compare each data set with real DGL's, array by array, and record DGL's for the tests.

cd tests && python -m datasets_against_dgl DGL_PYTHON [--real FOLDER] [--only TEXT]

Data sets of ``ogb`` are included if both interpreters can import it. DGL also needs it for its
long-range benchmarks, and ``nltk`` for SST. Nothing uses the network.
"""

import argparse
import contextlib
import importlib.util
import io
import json
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

from .cases import CASES
from .contents import agree, facts_in, flatten, load, record

RECORDED = Path(__file__).with_name("recorded.json")


def _refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        print(f"Refused a use of the network: {event}{arguments}", file=sys.stderr)
        os._exit(1)  # An exception could be swallowed, or be raised in another thread.


def _loaded(case, real_data, **options):
    with tempfile.TemporaryDirectory() as root, contextlib.redirect_stdout(io.StringIO()):
        os.environ["DGL_DOWNLOAD_DIR"] = root
        case.prepare(Path(root), real_data)
        return flatten(load(case.call, root), **options)


def _differences(ours, theirs):
    def same(a, b):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        return np.allclose(a, b, 1e-6, 0) if a.dtype.kind == "f" else np.array_equal(a, b)

    return sorted(
        name
        for name in ours.keys() | theirs.keys()
        if len(ours.get(name, ())) != len(theirs.get(name, ()))
        or not all(map(same, ours[name], theirs[name]))
    )


def _compare(case, real_data, answers, recorded):
    theirs = pickle.load(answers)
    ours = _loaded(case, real_data, facts=facts_in(theirs))
    recorded[case.call] = record(theirs, case.renumbered)
    if not (wrong := _differences(ours, theirs)):
        return "same"
    if case.renumbered and agree(record(ours, True), recorded[case.call]):
        return f"same but for the order of {'edges' if len(wrong) == 1 else 'nodes'}"
    return f"DIFFERENT in {wrong[:8]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dgl_python")
    parser.add_argument("--real", type=Path, help="the folder of real data sets")
    parser.add_argument("--only", default="", help="a part of the calls to compare")
    parser.add_argument("--answer-in", help=argparse.SUPPRESS)
    args = parser.parse_args()
    sys.addaudithook(_refuse_network)
    warnings.simplefilter("ignore")
    os.environ.update(DGLBACKEND="pytorch", TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1")
    cases = [
        case
        for call, case in CASES.items()
        if args.only in call
        and (args.real or not case.real)
        and ("ogb." not in call or importlib.util.find_spec("ogb"))
    ]
    if args.answer_in:
        with open(args.answer_in, "wb") as answers:
            for case in cases:
                pickle.dump(_loaded(case, args.real, more_facts=case.facts), answers)
        return
    recorded, verdicts = json.loads(RECORDED.read_text()), []
    with tempfile.NamedTemporaryFile() as answers:
        peer = [args.dgl_python, "-m", __package__, *sys.argv[1:], "--answer-in", answers.name]
        subprocess.run(peer, check=True)
        for case in cases:
            verdicts.append(_compare(case, args.real, answers, recorded))
            print(f"{case.call}: {verdicts[-1]}", flush=True)
    lines = (
        f" {json.dumps(call)}: {json.dumps(recorded[call])}" for call in CASES if call in recorded
    )
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    sys.exit(any(verdict.startswith("DIFFERENT") for verdict in verdicts))


if __name__ == "__main__":
    main()
