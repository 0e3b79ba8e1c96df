"""The report of a run: one HTML file that needs no other, and runs nothing."""

import base64
import html
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_MOST_SHOWN = 25
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse } img { max-width: 100% }
th, td { border-bottom: 1px solid #ddd; padding: .2em .8em .2em 0; text-align: left }
</style>"""


def _element(tag: str, text: Any) -> str:
    if isinstance(text, float):
        text = "" if math.isnan(text) else f"{text:.4g}"
    return f"<{tag}>{html.escape(str(text))}</{tag}>"


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = ["".join(_element("th", name) for name in header)]
    lines += ["".join(_element("td", cell) for cell in row) for row in rows]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _picture(png: bytes, text: str) -> str:
    data = base64.b64encode(png).decode()
    return f'<p><img alt="{html.escape(text)}" src="data:image/png;base64,{data}">'


def report_page(aim: str, metrics: Mapping[str, Any], pictures: Mapping[str, bytes]) -> bytes:
    """Return the page for what ``metrics.json`` holds, with ``pictures`` under their titles."""
    metric, candidates, weights = metrics["metric"], metrics["candidates"], metrics["weights"]
    names = [
        name
        for name in candidates["trivial"]
        if name.startswith("test_") or name == f"validation_{metric}"
    ]
    sizes = ", ".join(f"{count:,} {split}" for split, count in metrics["split_sizes"].items())
    used = " and ".join(f"{weight:.3g} times {name}" for name, weight in weights.items() if weight)
    parts = [_HEAD, _element("title", f"Predicting {aim}"), _element("h1", f"Predicting {aim}")]
    parts.append(
        _element("p", f"Rows: {sizes}. By the validation {metric}, the run answers with {used}.")
    )
    if metrics["warnings"]:
        items = "".join(_element("li", warning) for warning in metrics["warnings"])
        parts += [_element("h2", "Warnings"), f"<ul>{items}</ul>"]
    rows = [[name, *(scores[key] for key in names)] for name, scores in candidates.items()]
    parts += [
        _element("h2", "Scores"),
        _table(["model", *(x.replace("_", " ") for x in names)], rows),
    ]
    parts.append(
        _element("p", "The trivial answer is the same for every row, or for links a random order.")
    )
    for title, png in pictures.items():
        parts += [_element("h2", title), _picture(png, title)]
    parts.append(_element("h2", "The columns that mattered"))
    parts.append(
        _element("p", "How far the answers on a sample of validation rows move without each input.")
    )
    parts.append(_table(["input", "mean change"], [*metrics["importances"].items()][:_MOST_SHOWN]))
    if metrics["left_out"]:
        parts += [
            _element("h2", "Left out"),
            _table(["column", "reason"], metrics["left_out"].items()),
        ]
    return "\n".join([*parts, "</html>\n"]).encode(errors="replace")
