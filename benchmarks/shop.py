"""Generate a shop's database, time its import, and report the peak of anonymous memory (Linux).

Customers keep an order rate, a favourite category and a budget for as long as they stay, so that
who leaves, what they spend and what they buy can be learnt from earlier orders.
"""

import argparse
import contextlib
import multiprocessing
import pathlib
import re
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet

START, DAYS = np.datetime64("2023-01-01", "s"), 730
CATEGORIES, REGIONS = 20, ("north", "east", "south", "west", "islands")


def generate(folder, rows, seed=0):
    """Write customers, products and orders, ``rows`` in all, as Parquet files in ``folder``."""
    folder, random = pathlib.Path(folder), np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    customers, per_category = max(rows // 20, 1), max(rows // 200 // CATEGORIES, 1)
    products = per_category * CATEGORIES
    orders = rows - customers - products

    age, region = random.integers(18, 80, customers), random.integers(len(REGIONS), size=customers)
    # A third are there from the start. The older stay longer, and spend more.
    joined = random.uniform(-DAYS / 2, DAYS - 1, customers)
    first = np.maximum(joined, 0)
    stay = np.minimum(random.exponential(100 + 8 * age), DAYS - first)
    rate = random.lognormal(0, 0.9, customers)
    favourite = (4 * region + random.integers(7, size=customers)) % CATEGORIES
    appetite = random.gamma(2, age / 100)
    table = {"customer_id": np.arange(customers) + 1, "joined": _times(joined), "age": age}
    _write(folder / "customers", {**table, "region": pa.array(REGIONS).take(region)})

    category = np.arange(products) % CATEGORIES
    price = np.round(random.lognormal(2 + category / 10, 0.5), 2)
    names = pa.array([f"category {number}" for number in range(CATEGORIES)]).take(category)
    table = {"product_id": np.arange(products) + 1, "price": price, "category": names}
    _write(folder / "products", table)

    counts = random.multinomial(orders, rate * stay / (rate * stay).sum())
    buyer = np.repeat(np.arange(customers), counts)
    day = first[buyer] + stay[buyer] * random.random(orders)
    order = np.argsort(day)
    buyer, day = buyer[order], day[order]
    is_loyal = random.random(orders) < 0.7
    wanted = np.where(is_loyal, favourite[buyer], random.integers(CATEGORIES, size=orders))
    # The first products of each category sell best.
    product = wanted + CATEGORIES * (per_category * random.random(orders) ** 3).astype(np.int64)
    quantity = 1 + random.poisson(appetite[buyer])
    table = {"order_id": np.arange(orders) + 1, "customer_id": buyer + 1, "product_id": product + 1}
    amount = np.round(quantity * price[product], 2)
    _write(
        folder / "orders", {**table, "time": _times(day), "quantity": quantity, "amount": amount}
    )


def _times(days):
    return START + np.floor(days * 86400).astype("timedelta64[s]")


def _write(stem, columns):
    pa.parquet.write_table(pa.table(columns), stem.with_suffix(".parquet"))


@contextlib.contextmanager
def peak_memory():
    """Yield a list whose one item follows the most anonymous memory so far, in bytes."""
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.01):
            status = pathlib.Path("/proc/self/status").read_text()
            peak[0] = max(peak[0], int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * 1024)

    threading.Thread(target=watch, daemon=True).start()
    yield peak
    done.set()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=pathlib.Path, help="the folder to generate")
    parser.add_argument("out", type=pathlib.Path, help="the folder to import it into")
    parser.add_argument("--rows", type=int, default=2_000_000)
    args = parser.parse_args()
    # In a process of its own, so that its memory is not counted.
    context = multiprocessing.get_context("spawn")
    writer = context.Process(target=generate, args=(args.tables, args.rows))
    writer.start()
    writer.join()
    from khop.tables import import_database, propose_schema

    with peak_memory() as peak:
        start = time.perf_counter()
        proposal = propose_schema(args.tables)
        middle = time.perf_counter()
        import_database(args.out, proposal, overwrite=True)
    print(*proposal.guesses, sep="\n")
    print(
        f"{args.rows:,} rows: {middle - start:.1f} s to propose, "
        f"{time.perf_counter() - middle:.1f} s to import, {peak[0] / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    main()
