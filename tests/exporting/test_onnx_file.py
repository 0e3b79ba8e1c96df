import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import exported as models
import khop
from exported import graph, other_graphs, with_features

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.slow
SERVER = """
import json, sys
import numpy, onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 4
for model, cases in json.loads(sys.argv[1]).items():
    session = onnxruntime.InferenceSession(model, options)
    for case in cases:
        numpy.savez(case + ".out.npz", *session.run(None, dict(numpy.load(case))))
assert not {"khop", "dgl", "torch"} & sys.modules.keys()
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Export each model, and run all on other graphs in a process without khop."""
    torch.manual_seed(0)
    folder, jobs, results = tmp_path_factory.mktemp("onnx"), {}, {}
    usual = [with_features(g) for g in [graph(5, 9), *other_graphs()]]
    typed = [models.typed_graph(4, 4, 6, 6, 1), *models.other_typed_graphs()]
    for name, model, calls in [
        ("three", models.Three(), usual),
        ("gin", models.GIN(), usual),
        ("typed", models.Typed(), [with_features(g) for g in typed]),
        ("own", models.OwnMessage(), [(g,) for g, _ in usual]),
    ]:
        path = str(folder / f"{name}.onnx")
        exported = khop.export(model, calls[0], path)
        jobs[path] = [str(folder / f"{name}{index}.npz") for index in range(len(calls))]
        for case, args in zip(jobs[path], calls, strict=True):
            np.savez(case, **exported.inputs(*args))
        wanted = [tree_leaves(model.eval()(args[0].clone(), *args[1:])) for args in calls]
        results[name] = path, exported, jobs[path], wanted
    subprocess.run([sys.executable, "-c", SERVER, json.dumps(jobs)], check=True, timeout=100)
    return results


@pytest.mark.parametrize("name", ["three", "gin", "typed", "own"])
def test_results_on_other_graphs_without_khop(served, name):
    _, _, cases, wanted = served[name]
    for case, tensors in zip(cases, wanted, strict=True):
        found = [torch.from_numpy(x) for x in np.load(case + ".out.npz").values()]
        torch.testing.assert_close(found, tensors, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        ("three", "src dst x", "output_gcn output_sage output_gat"),
        ("gin", "batch_num_nodes src dst x", "output_0 output_1"),
        ("own", "ndata_x src dst edata_w", "output_0 output_1"),
        (
            "typed",
            "src_sold_to dst_sold_to src_buys dst_buys src_knows dst_knows x_item x_user",
            "output_item output_user",
        ),
    ],
)
def test_names(served, name, inputs, outputs):
    path, exported, _, _ = served[name]
    session = onnxruntime.InferenceSession(path)
    assert [x.name for x in session.get_inputs()] == inputs.split() == list(exported.input_names)
    assert [x.name for x in session.get_outputs()] == outputs.split() == list(exported.output_names)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("src", [-1] * 9, '"src" holds an id that is out of range'),
        ("dst", [0], "as many rows as|ScatterElements|Expand"),
        ("batch_num_nodes", [2, 2], "batch sizes do not sum"),
    ],
)
def test_the_file_checks_its_inputs(served, name, values, message):
    path, _, cases, _ = served["gin"]
    with pytest.raises(Exception, match=message):
        onnxruntime.InferenceSession(path).run(None, {**np.load(cases[0]), name: np.array(values)})


def accumulated(g, x):
    return x.index_put((g.edges()[1],), x[g.edges()[0]], accumulate=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda g, x: x.digamma(), "no translation to ONNX.*digamma"), (accumulated, "index_put")],
)
def test_a_refusal_names_the_operator_and_leaves_the_old_file(function, message, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("old")
    with pytest.raises(khop.DGLError, match=message):
        khop.export(models.Calling(function), with_features(graph(3, 4)), path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(path.name, "old")]
