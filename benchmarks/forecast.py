"""Time a forecast on a database that ``shop.py`` imported, and watch its anonymous memory."""

import argparse
import time

import pyarrow as pa
from shop import peak_memory

import khop


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument(
        "--every-customer", action="store_true", help="train the network on one target for each"
    )
    args = parser.parse_args()
    options = {"label": "exists(orders)", "days": 30}
    if args.every_customer:
        ids = khop.tables.GraphFolder(args.database).node_ids("customers")
        targets = pa.table(
            {"customer_id": ids, "odd": ids.to_numpy() % 2, "time": ["2100-01-01"] * len(ids)}
        )
        options = {"targets": targets, "label": "odd", "model": "sage"}
    with peak_memory() as peak:
        start = time.perf_counter()
        run = khop.fit(args.database, of="customers", epochs=args.epochs, **options)
        middle = time.perf_counter()
        count = len(run.predict())
    print(run.metrics["seconds"])
    print(
        f"{middle - start:.0f} s to train, {time.perf_counter() - middle:.0f} s for {count:,} "
        f"predictions, {peak[0] / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    main()
