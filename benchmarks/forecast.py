"""Time a forecast on a database that ``shop.py`` imported, and watch its anonymous memory."""

import argparse
import time

from shop import peak_memory

import khop


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument(
        "--all-rows", action="store_true", help="predict each customer's region instead"
    )
    args = parser.parse_args()
    options = {"label": "region"} if args.all_rows else {"label": "exists(orders)", "days": 30}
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
