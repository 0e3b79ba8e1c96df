"""Run an ONNX file on some inputs, in another process: an empty tensor can abort the runtime."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np


def run_each(
    file: bytes, feeds: Sequence[Mapping[str, np.ndarray]]
) -> list[list[np.ndarray] | str]:
    """Return for each of ``feeds`` the results of the ONNX ``file``, or why there are none."""
    outcomes: list[list[np.ndarray] | str] = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(file)
        for index, feed in enumerate(feeds):
            np.savez(Path(folder, f"{index}.npz"), *feed.values())
        for index in range(len(feeds)):
            results, failure = Path(folder, f"{index}.out.npz"), Path(folder, f"{index}.txt")
            if not (results.exists() or failure.exists()):
                # By its path, so that it imports neither khop nor PyTorch.
                command = [sys.executable, __file__, folder, *map(str, range(index, len(feeds)))]
                paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
                ended = subprocess.run(command, env=os.environ | paths, capture_output=True)
                last_words = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            if results.exists():
                with np.load(results) as arrays:
                    outcomes.append(list(arrays.values()))
            elif failure.exists():
                outcomes.append(failure.read_text("utf-8"))
            else:
                outcomes.append(f"the process ends with code {ended.returncode}. {last_words}")
    return outcomes


def _serve(folder: str, *indices: str) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    path = os.path.join(folder, "model.onnx")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    for index in indices:
        with np.load(Path(folder, f"{index}.npz")) as arrays:
            feed = dict(zip(names, arrays.values(), strict=True))
        try:
            results = session.run(None, feed)
        except Exception as error:
            Path(folder, f"{index}.txt").write_text(str(error), "utf-8")
        else:
            np.savez(Path(folder, f"{index}.out.npz"), *results)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
