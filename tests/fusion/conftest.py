import pytest

from fusing import Case
from khop.fusion import call, rules


@pytest.fixture(autouse=True)
def _small_graphs_fuse(request, monkeypatch):
    if "real_thresholds" not in request.fixturenames:
        monkeypatch.setattr(call, "FEWEST_EDGES", 1)
        monkeypatch.setattr(rules, "FEWEST_VALUES", 1)
        monkeypatch.setattr(rules, "NARROWEST_SUM", 3)


@pytest.fixture
def real_thresholds():
    """Keep the sizes below which nothing is deferred."""


@pytest.fixture
def case():
    return Case()
