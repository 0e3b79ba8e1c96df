import hypothesis
import pyarrow as pa
from hypothesis import strategies

from khop.tables.vocabulary import Vocabulary

WORDS = strategies.lists(strategies.text("aé\0", max_size=3) | strategies.text(max_size=20))


@hypothesis.given(strategies.lists(WORDS, max_size=5), WORDS)
def test_words_are_numbered_as_they_first_appear(batches, asked):
    found, wanted = Vocabulary(), {}
    for batch in batches:
        # A slice does not start at the start of its buffers.
        codes = found.add(pa.array(["cut", *batch, None], pa.string())[1:])
        assert codes.tolist() == [*(wanted.setdefault(word, len(wanted)) for word in batch), -1]
    assert found.words.to_pylist() == list(wanted)
    assert found.find(pa.array(asked, pa.string())).tolist() == [wanted.get(x, -1) for x in asked]
