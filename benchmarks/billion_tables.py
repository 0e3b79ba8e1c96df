"""Generate folders of Parquet parts with text ids, for ``billion.py``.

Nodes form communities of 5,000, which are spread over the whole table. A fifth of the edges lead
anywhere, mostly to hubs. A node's class is its community's, and its columns tell little of it.
"""

import concurrent.futures
import os
import pathlib
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

COMMUNITY, CLASSES, COLUMNS = 5000, 4, 8
PART_ROWS, GROUP_ROWS = 10_000_000, 1_000_000


def ids(nodes):
    """Return texts such as "u2654435761", in no order."""
    numbers = pa.array(nodes.astype(np.uint32) * np.uint32(2654435761))
    return pc.binary_replace_slice(numbers.cast(pa.string()), 0, 0, "u")


def generate(folder, nodes, edges, labelled, asked):
    """Write ``nodes/``, ``edges/``, and ``asked.parquet`` with the ids of some nodes."""
    communities = max(nodes // COMMUNITY, 1)
    centres = np.random.default_rng(0).standard_normal((COLUMNS, CLASSES), np.float32)

    def node_rows(random, start, count):
        own = np.arange(start, start + count)
        classes = own % communities % CLASSES
        values = 0.2 * centres[:, classes] + random.standard_normal((COLUMNS, count), np.float32)
        is_known = (own + 1) * labelled // nodes > own * labelled // nodes
        topics = pa.array([f"topic {x}" for x in range(CLASSES)])
        topics = topics.take(pa.array(classes, mask=~is_known))
        return {"id": ids(own), **{f"x{at}": row for at, row in enumerate(values)}, "topic": topics}

    def edge_rows(random, start, count):
        src, draws = random.integers(nodes, size=count), random.random(count)
        near = (draws * draws * (nodes // communities)).astype(np.int64) * communities
        far = (draws * draws * draws * nodes).astype(np.int64)
        dst = np.where(random.random(count) < 0.8, near + src % communities, far)
        return {"src": ids(src), "dst": ids(dst)}

    def write(name, rows, start, stop):
        (folder / name).mkdir(parents=True, exist_ok=True)
        random = np.random.default_rng([start, name == "edges"])
        groups = [
            pa.table(rows(random, first, min(GROUP_ROWS, stop - first)))
            for first in range(start, stop, GROUP_ROWS)
        ]
        path = folder / name / f"part-{start // PART_ROWS:05}.parquet"
        pa.parquet.write_table(
            pa.concat_tables(groups), path, use_dictionary=["topic"], write_statistics=False
        )

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [
            pool.submit(write, name, rows, start, min(start + PART_ROWS, count))
            for name, rows, count in (("nodes", node_rows, nodes), ("edges", edge_rows, edges))
            for start in range(0, count, PART_ROWS)
        ]
    for job in jobs:
        job.result()
    chosen = np.random.default_rng(1).choice(nodes, asked, replace=False)
    pa.parquet.write_table(pa.table({"id": ids(chosen)}), folder / "asked.parquet")


if __name__ == "__main__":
    generate(pathlib.Path(), *map(int, sys.argv[1:]))
