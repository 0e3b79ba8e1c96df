import pytest

from khop import DGLError
from khop.tables.reading import read_ids


@pytest.mark.parametrize("text", ["id\n7\n007\n7\n", "7\n007\n7\n", "Name;ID\na;7\nb;007\nc;7\n"])
def test_listed_ids_keep_their_spelling_order_and_repeats(tmp_path, text):
    (tmp_path / "ids.csv").write_text(text)
    assert read_ids(tmp_path / "ids.csv") == ["7", "007", "7"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("ann\nbob\n", "start with a row 'id'"), ("ann\n7\n8\n", "a row 'id'"), ("id\n", "no ids")],
)
def test_a_doubtful_or_empty_list_of_ids_is_refused(tmp_path, text, cause):
    (tmp_path / "ids.csv").write_text(text)
    with pytest.raises(DGLError, match=cause):
        read_ids(tmp_path / "ids.csv")
