"""Write small graphs in DGL's chunked format, for the tests of the reader and of the command."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet

NUMPY, PARQUET, CSV = {"name": "numpy"}, {"name": "parquet"}, {"name": "csv", "delimiter": " "}


def write_chunk(path, rows, form):
    if form["name"] == "csv":
        np.savetxt(path, rows, "%d", form.get("delimiter", " "))
    elif form["name"] == "numpy":
        with path.open("wb") as file:
            np.save(file, rows)
    else:
        columns = rows.reshape(len(rows), int(np.prod(rows.shape[1:]))).T
        table = pa.table({str(place): column for place, column in enumerate(columns)})
        pa.parquet.write_table(table.replace_schema_metadata({"shape": str(rows.shape)}), path)


def write_chunked(folder, counts, edges, node_data=(), edge_data=(), ends=CSV, data=NUMPY):
    """Cut each array into three files, of which the first is empty, and return the JSON file."""
    folder.mkdir(exist_ok=True)

    def chunks(stem, rows, form):
        names = [f"{stem}{place}".replace(":", "-") for place in range(3)]
        for name, some in zip(names, np.split(rows, [0, len(rows) // 2]), strict=True):
            write_chunk(folder / name, some, form)
        return {"format": dict(form), "data": names}

    said = {
        "graph_name": "mine",
        "node_type": list(counts),
        "num_nodes_per_type": list(counts.values()),
        "edge_type": list(edges),
        "num_edges_per_type": [len(pairs) for pairs in edges.values()],
        "edges": {name: chunks(name, np.asarray(pairs), ends) for name, pairs in edges.items()},
    }
    for key, types in (("node_data", node_data), ("edge_data", edge_data)):
        said[key] = {
            name: {x: chunks(f"{name}.{x}", rows, data) for x, rows in features.items()}
            for name, features in dict(types).items()
        }
    (folder / "metadata.json").write_text(json.dumps(said))
    return folder / "metadata.json"
