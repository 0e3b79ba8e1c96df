"""The pictures of a run and of an explanation, as the bytes of PNG files."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

_LONGEST_NAME, _MOST_POINTS = 40, 5000
_FOR, _AGAINST = "#2166ac", "#b2182b"


class Chart(NamedTuple):
    """Lines or points, with the x and the y (K,) of each series by name."""

    title: str
    x_name: str
    y_name: str
    series: Mapping[str, tuple[Any, Any]]
    is_scatter: bool = False


@contextlib.contextmanager
def _drawing(file: io.BytesIO, width: float, height: float) -> Iterator[Any]:
    import matplotlib  # Only one rank draws, and this takes a second.
    from matplotlib.figure import Figure

    # Users' names are neither formulas nor TeX, and may have letters that the font lacks.
    plain = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}
    with matplotlib.rc_context(plain), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        figure.savefig(file, format="png", dpi=110)


def _short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _bars(axes: Any, names: Sequence[str], values: Sequence[float], title: str) -> None:
    axes.barh(range(len(names)), values, color=[_FOR if x >= 0 else _AGAINST for x in values])
    axes.set_yticks(range(len(names)), [_short(name) for name in names])
    axes.invert_yaxis()
    axes.set_title(title)


def curves(metrics: Mapping[str, Any]) -> bytes:
    """Draw the learning curves and where the time went, from what ``metrics.json`` holds."""
    with _drawing(file := io.BytesIO(), 12, 3.5) as figure:
        loss, score, time = figure.subplots(1, 3)
        for axes, title, values in (
            (loss, "Training loss", metrics["losses"]),
            (score, f"Validation {metrics['metric']}", metrics["validation_scores"]),
        ):
            axes.plot(range(1, metrics["epochs"] + 1), values, marker="o")
            axes.axvline(metrics["best_epoch"], color="grey", linestyle=":", label="epoch kept")
            axes.set(title=title, xlabel="epoch", visible=bool(values))
            axes.locator_params("x", integer=True, min_n_ticks=1)
        score.legend()
        seconds = dict(sorted(metrics["seconds"].items(), key=lambda entry: -entry[1]))
        _bars(time, list(seconds), list(seconds.values()), "Where the time went")
        time.set_xlabel("seconds on the first rank")
    return file.getvalue()


def chart(shown: Chart) -> bytes:
    """Draw a chart."""
    with _drawing(file := io.BytesIO(), 6, 4) as figure:
        axes, lines = figure.subplots(), []
        for x, y in shown.series.values():
            step = max(len(x) // _MOST_POINTS, 1)
            style = {"linestyle": "", "marker": ".", "alpha": 0.3} if shown.is_scatter else {}
            lines += axes.plot(x[::step], y[::step], **style)
        axes.set(title=shown.title, xlabel=shown.x_name, ylabel=shown.y_name)
        if not shown.is_scatter:
            axes.legend(lines, [" " + _short(name) for name in shown.series])
    return file.getvalue()


def explanation(
    title: str, subject: str, rows: Sequence[Mapping[str, Any]], neighbour: str
) -> bytes:
    """Draw the effects of columns as bars, and of rows of the kind ``neighbour`` as rays."""
    columns, nodes = (
        [x for x in rows if (x["kind"] == neighbour) == is_node] for is_node in (False, True)
    )
    with _drawing(file := io.BytesIO(), 12, 5) as figure:
        bars, star = figure.subplots(1, 2)
        names = [
            x["name"] + ", of the neighbours" * x["kind"].startswith("neighbours") for x in columns
        ]
        _bars(bars, names, [x["effect"] for x in columns], "Columns")
        most = max((abs(x["effect"]) for x in nodes), default=1)
        for place, node in enumerate(nodes):
            angle, colour = (
                2 * math.pi * place / len(nodes),
                _FOR if node["effect"] > 0 else _AGAINST,
            )
            x, y = (turn(angle) * (0.6 + 0.4 * node["hops"]) for turn in (math.sin, math.cos))
            style = {
                "linewidth": 0.5 + 7 * abs(node["effect"]) / most,
                "linestyle": "-" if node["hops"] == 1 else ":",
            }
            star.plot([0, x], [0, y], color=colour, **style)
            text = f"{_short(node['name'])}\n{node['effect']:+.3g}"
            star.text(x, y, text, ha="center", va="center", bbox={"color": "white"})
        star.text(0, 0, _short(title), ha="center", va="center", bbox={"facecolor": "white"})
        star.set(title="Neighbours; dotted ones are further away")
        star.margins(0.15)
        star.set_axis_off()
        figure.suptitle(f"What adds to {_short(subject)}, for {_short(title)}")
    return file.getvalue()
