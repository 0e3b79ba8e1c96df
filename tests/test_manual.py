"""Run the manual's samples. Those fenced as ``py`` need a GPU, a cluster or a download."""

import pathlib
import re
import shlex

import pytest

from khop.cli import main

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(language):
    """Give each page's blocks, padded so that a traceback shows the page's line numbers."""
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        found = re.finditer(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
        if blocks := ["\n" * text.count("\n", 0, m.start(1)) + m[1] for m in found]:
            marks = [pytest.mark.slow] if page.name == "export.md" else []
            yield pytest.param(page, blocks, id=page.name, marks=marks)


def finish_tutorial(text, capsys):
    """Run its commands that have options, and require about the accuracy that it shows."""
    for command in re.findall(r"^khop (\w+ .*--.*)", text, re.MULTILINE):
        with pytest.raises(SystemExit) as end:
            main(shlex.split(command))
        assert end.value.code == 0, command
    shown, printed = (
        float(re.search(r"[Tt]est accuracy:? (\d\.\d+)", output)[1])
        for output in (text, capsys.readouterr().out)
    )
    assert printed == pytest.approx(shown, abs=0.1)


@pytest.mark.parametrize(("page", "blocks"), list(samples("python")))
def test_samples_run(page, blocks, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks:
        exec(compile(block, str(page), "exec"), names)
    if page.name.startswith("tutorial-"):
        finish_tutorial(page.read_text(encoding="utf-8"), capsys)


@pytest.mark.parametrize(("page", "blocks"), list(samples("py")))
def test_other_samples_parse(page, blocks):
    for block in blocks:
        compile(block, str(page), "exec")
