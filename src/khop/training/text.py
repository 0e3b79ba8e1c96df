"""Text as hashed n-grams, or as the vectors of a sentence encoder."""

import collections
import functools
import itertools
import math
import re
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop.errors import DGLError

MOST_GRAMS = 128
_MOST_KNOWN, _MOST_CHARACTERS = 50_000, 2000
_GRAM = 4
# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")


def hashed_grams(text: str) -> list[int]:
    """Return the distinct hashes of the words, then their pairs, then their runs of characters."""
    words = _WORD.findall(text[:_MOST_CHARACTERS].casefold())
    grams = words + [f"{first} {second}" for first, second in itertools.pairwise(words)]
    for word in words if len(grams) < MOST_GRAMS else ():
        grams += [f"#{f'<{word}>'[at : at + _GRAM]}" for at in range(len(word) + 3 - _GRAM)]
    return [zlib.crc32(gram.encode()) for gram in dict.fromkeys(grams)]


def common_grams(texts: Sequence[str]) -> tuple[list[int], list[float], int]:
    """Return the hashes that recur, their inverse document frequencies, and room for a text's."""
    hashed = [hashed_grams(text) for text in texts]
    counts = collections.Counter(itertools.chain.from_iterable(hashed))
    common = sorted((-count, gram) for gram, count in counts.items() if count > 1)[:_MOST_KNOWN]
    weights = {gram: round(1 + math.log(len(texts) / -count), 3) for count, gram in common}
    lengths = [sum(gram in weights for gram in grams) for grams in hashed]
    width = min(max(int(np.percentile(lengths or [1], 98)), 1), MOST_GRAMS)
    return list(weights), list(weights.values()), width


def gram_places(texts: Sequence[str], places: dict[int, int], width: int) -> Tensor:
    """Return the ``places`` (K, width) of each text's known n-grams, padded with 0."""
    found = np.zeros((len(texts), width), np.int32)
    for row, text in zip(found, texts, strict=True):
        own = [places[gram] for gram in hashed_grams(text) if gram in places][:width]
        row[: len(own)] = own
    return torch.from_numpy(found)


@functools.lru_cache(1)
def _sentence_model(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise DGLError('--text-encoder needs the extra: pip install "khop[text]".') from None
    try:
        # Neither code nor a pickle from the model's folder is run.
        return SentenceTransformer(
            name, trust_remote_code=False, model_kwargs={"use_safetensors": True}
        )
    except (OSError, ValueError, ImportError) as error:
        raise DGLError(f"Cannot load the text encoder {name!r}: {error}") from None


def sentence_vectors(name: str, texts: Sequence[str]) -> Tensor:
    """Return a vector (K, D) of length 1 for each text, from the model ``name``."""
    vectors = _sentence_model(name).encode(
        list(texts) or [""], normalize_embeddings=True, show_progress_bar=False
    )
    return torch.tensor(vectors[: len(texts)], dtype=torch.float32)
