"""Take a generated graph from Parquet to predictions with the command, and measure each step.

    python benchmarks/billion.py FOLDER [--scale 0.1]

At scale 1 the graph has 50 million nodes and a billion edges, and needs 70 GB of disk. At any scale
training takes 1,000 steps, and a million nodes are predicted. Memory is the peak of anonymous
memory, and disk the most that a step adds, its scratch files included. It takes Linux.
"""

import argparse
import contextlib
import pathlib
import re
import shutil
import subprocess
import sys
import time

HERE = pathlib.Path(__file__).absolute().parent
# With 70% of them trained on, in batches of 1,024.
LABELLED, ASKED = 1_462_800, 1_000_000
STEPS = {
    "import": "--edges edges --nodes nodes --label topic --out graph --overwrite",
    "partition": "graph --parts 4 --out parts --overwrite",
    "train": "parts --model sage --epochs 1 --out run --overwrite",
    "predict": "run --ids asked.parquet --out predictions.parquet --overwrite",
}
# What import does with the edges, but for writing them.
IN_DUCKDB = """
import duckdb
duckdb.sql("set memory_limit = '8GB'; set enable_progress_bar = false")
duckdb.sql('''
    create table n as select id, (row_number() over ())::int as row from read_parquet('nodes/*')''')
edges = duckdb.sql('''
    select b.row, a.row, (file_index * 10000000 + file_row_number)::int
    from read_parquet('edges/*') join n a on a.id = src join n b on b.id = dst order by 1, 3''')
print(sum(map(len, edges.to_arrow_reader(1 << 20))), "edges")
"""


def measure(name, arguments, folder):
    free = least_free = shutil.disk_usage(folder).free
    memory, start = 0, time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], cwd=folder) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError, TypeError):  # It has just ended.
                status = pathlib.Path(f"/proc/{process.pid}/status").read_text()
                memory = max(memory, int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * 1024)
            least_free = min(least_free, shutil.disk_usage(folder).free)
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{name} failed")
    print(
        f"== {name}: {time.perf_counter() - start:,.0f} s, {memory / 1e9:.1f} GB of memory, "
        f"{(free - least_free) / 1e9:.1f} GB of disk, of which "
        f"{(free - shutil.disk_usage(folder).free) / 1e9:.1f} stay",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--scale", type=float, default=1)
    steps = ["generate", *STEPS]
    parser.add_argument("--steps", nargs="+", choices=[*steps, "duckdb"], default=steps)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    sizes = (int(50e6 * args.scale), int(1e9 * args.scale), LABELLED, ASKED)
    commands = {name: ["-m", "khop", name, *flags.split()] for name, flags in STEPS.items()}
    commands["generate"] = [HERE / "billion_tables.py", *map(str, sizes)]
    commands["duckdb"] = ["-c", IN_DUCKDB]
    for step in args.steps:
        measure(step, commands[step], args.folder)


if __name__ == "__main__":
    main()
