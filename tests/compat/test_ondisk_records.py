import numpy as np
import pytest
from dgl.graphbolt import impl

import dgl


def test_metadata_becomes_records_that_a_feature_store_takes(tmp_path):
    np.save(path := str(tmp_path / "x.npy"), np.eye(2))
    array = {"format": "numpy", "path": path}
    meta = impl.OnDiskMetaData(
        graph_topology={"type": "FusedCSCSamplingGraph", "path": "graph.pt"},
        feature_data=[{"domain": impl.OnDiskFeatureDataDomain.NODE, "name": "x", **array}],
        tasks=[{"name": "guess", "train_set": [{"data": [{"name": "seeds", **array}]}]}],
    )
    assert meta.graph_topology.type is impl.OnDiskGraphTopologyType.FUSED_CSC_SAMPLING
    (task,) = meta.tasks
    seeds = impl.OnDiskTVTSetData(
        name="seeds", format=impl.OnDiskFeatureDataFormat.NUMPY, path=path
    )
    assert task.train_set == [impl.OnDiskTVTSet(data=[seeds])]
    assert (task.test_set, task.extra_fields) == ([], {"name": "guess"})
    store = impl.TorchBasedFeatureStore(meta.feature_data)
    assert store.read("node", None, "x").tolist() == [[1, 0], [0, 1]]


def test_extra_fields_come_by_name_or_as_a_dict():
    entry = impl.OnDiskFeatureData(
        domain="node", name="x", format="torch", path="x.pt", unit="m", extra_fields={"scale": 2}
    )
    assert entry.extra_fields == {"scale": 2, "unit": "m"}


def test_an_unknown_format_is_named():
    with pytest.raises(dgl.DGLError, match="not 'csv'"):
        impl.OnDiskTVTSetData(format="csv", path="x.csv")
