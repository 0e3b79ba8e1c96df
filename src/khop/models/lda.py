"""Latent Dirichlet allocation by variational Bayes, as message passing between documents and words.

The model is that of Blei, Ng and Jordan (2003), and the online rule that of Hoffman, Blei and Bach
(2010).
"""

import math
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from khop import kernels, rng
from khop.autograd.operators import sddmm
from khop.core import DGLGraph
from khop.errors import DGLError
from khop.io.files import PathLike
from khop.kernels.reference import topics
from khop.models import lda_file
from khop.models.corpus import Corpus, read_corpus
from khop.models.settings import number_within, positive_count
from khop.models.topic_table import TopicTable
from khop.runtime.limits import require_memory
from khop.structure.checked import as_count

_infer_topics = kernels.dispatched(topics.infer_topics)
_SETTINGS = (
    "doc_prior",
    "word_prior",
    "learning_offset",
    "learning_decay",
    "tolerance",
    "max_iterations",
)


class LatentDirichletAllocation:
    """Topics of a graph with one relation, from documents to words.

    An edge stands for ``g.edata["count"]`` occurrences of its word, or without that feature for
    one. The graph has a node for each of the ``num_words`` words, or comes from ``doc_subgraph``.

    Args:
        doc_prior: The Dirichlet prior of a document's topics; by default ``1 / num_topics``.
        word_prior: That of a topic's words, with the same default.
        learning_offset: Online update t has the rate ``(learning_offset + t) ** -learning_decay``.
        tolerance: A document is fitted until its parameters move by less than this on average,
            or for ``max_iterations``.
        cache: Keep every word's expectations, which doubles the model's memory. Otherwise each
            call computes those of the words that it meets. The results are the same.

    Example:
        >>> edges = [0, 0, 1, 1] * 9, [0, 1, 2, 3] * 9
        >>> g = khop.heterograph({("doc", "has", "word"): edges})
        >>> model = khop.models.LatentDirichletAllocation(num_words=4, num_topics=2).fit(g)
        >>> model.predict(model.transform(g)).round(decimals=1)
        tensor([[0.5000, 0.5000, 0.0000, 0.0000],
                [0.0000, 0.0000, 0.5000, 0.5000]])
    """

    def __init__(
        self,
        num_words: int,
        num_topics: int,
        *,
        doc_prior: float | None = None,
        word_prior: float | None = None,
        learning_offset: float = 10.0,
        learning_decay: float = 0.7,
        tolerance: float = 1e-3,
        max_iterations: int = 100,
        cache: bool = True,
        device: Any = "cpu",
    ) -> None:
        self.num_words = words = positive_count(num_words, "num_words")
        self.num_topics = width = positive_count(num_topics, "num_topics")
        self.doc_prior, self.word_prior = (
            number_within(1 / width if prior is None else prior, name, 1e-6, 1e6)
            for prior, name in ((doc_prior, "doc_prior"), (word_prior, "word_prior"))
        )
        self.learning_offset = number_within(learning_offset, "learning_offset", 1e-3, 1e9)
        self.learning_decay = number_within(learning_decay, "learning_decay", 0.5, 1)
        self.tolerance = number_within(tolerance, "tolerance", 0, math.inf)
        self.max_iterations = positive_count(max_iterations, "max_iterations")
        require_memory(4 * words * width * (1 + bool(cache)), f"words in {width} topics", words)
        values = torch.full((words, width), self.word_prior, dtype=torch.float32, device=device)
        self._table, self._updates = TopicTable(values, cache), 0
        # The logarithm of the share of old counts that all online updates so far have left, and
        # what it was when each word last occurred.
        self._clock, self._stamps = 0.0, values.new_zeros(words, dtype=torch.float64)

    @property
    def word_topics(self) -> Tensor:
        """The topics' Dirichlet parameters (num_words, num_topics). Do not write to them."""
        return self._table.values

    def fit(self, g: DGLGraph, epochs: int = 10) -> Self:
        """Learn topics afresh, from all documents at once."""
        epochs, corpus = positive_count(epochs, "epochs"), self._corpus(g, needs_words=True)
        self._table.clear(self.word_prior)
        self._updates, self._clock = 0, 0.0
        self._stamps.zero_()
        for _ in range(epochs):
            self._update(corpus, corpus.counts.new_zeros(len(corpus.words)), gain=1.0)
        return self

    def partial_fit(self, g: DGLGraph, total_docs: int) -> Self:
        """Learn from a batch out of ``total_docs`` documents. Only its words' parameters change.

        A word that has been absent forgets, when it returns, as much as it would have meanwhile.
        """
        total_docs, corpus = as_count(total_docs, "total_docs"), self._corpus(g, needs_words=True)
        if total_docs < (count := corpus.relation.num_src):
            raise DGLError(f'"total_docs" is {total_docs}, but the batch alone has {count}.')
        rate = (self.learning_offset + self._updates + 1) ** -self.learning_decay
        self._clock += math.log1p(-rate)
        kept = (self._clock - self._stamps[corpus.words]).exp().float()
        self._update(corpus, kept, gain=rate * total_docs / count)
        self._stamps[corpus.words] = self._clock
        return self

    def transform(self, g: DGLGraph) -> Tensor:
        """Return each document's expected shares (D, num_topics) of the topics."""
        corpus = self._corpus(g)
        posterior = self._infer(corpus, self._table.weights(corpus.words))
        return posterior / posterior.sum(1, keepdim=True)

    def perplexity(self, g: DGLGraph) -> float:
        """Return an upper bound on the documents' perplexity per word, given the topics."""
        corpus = self._corpus(g, needs_words=True)
        relation, counts, words = corpus
        weights = self._table.weights(words)
        posterior, prior = self._infer(corpus, weights).double(), self.doc_prior
        expected = posterior.digamma() - posterior.sum(1, keepdim=True).digamma()
        logs = expected + self._table.offsets()
        # Weights are relative to their row's largest, whose logarithm is added back.
        doc_peaks, word_peaks = logs.amax(1), self.word_topics.amax(1)[words].double().digamma()
        sums = sddmm(relation, "dot", topics.relative_weights(logs).float(), weights)[:, 0]
        docs, places = relation.coo()
        bound = (counts * (sums.log() + doc_peaks[docs] + word_peaks[places])).sum()
        bound += ((prior - posterior) * expected + posterior.lgamma() - math.lgamma(prior)).sum()
        bound += (math.lgamma(prior * self.num_topics) - posterior.sum(1).lgamma()).sum()
        return (-bound / counts.sum(dtype=torch.float64)).exp().item()

    def predict(self, doc_topics: Tensor) -> Tensor:
        """Return the words' probabilities (D, num_words) for shares (D, num_topics) of topics."""
        shares = self._shares(doc_topics)
        require_memory(4 * len(shares) * self.num_words, "documents' words", len(shares))
        return (shares / self._table.totals).float() @ self.word_topics.T

    def sample(self, doc_topics: Tensor, num_samples: int) -> Tensor:
        """Draw words (D, num_samples) independently, with the probabilities of ``predict``."""
        shares, count = self._shares(doc_topics), positive_count(num_samples, "num_samples")
        require_memory(32 * len(shares) * count, "words", len(shares) * count)
        generator = self._generator()
        drawn = shares.multinomial(count, replacement=True, generator=generator)
        levels = torch.empty_like(drawn, dtype=torch.float64).uniform_(generator=generator)
        words = torch.empty_like(drawn)
        for topic in drawn.unique().tolist():
            running, here = self.word_topics[:, topic].double().cumsum_(0), drawn == topic
            words[here] = torch.searchsorted(running, levels[here] * running[-1])
        return words

    def save(self, path: PathLike) -> None:
        """Write the model, with all that ``partial_fit`` needs to go on."""
        numbers = {name: getattr(self, name) for name in _SETTINGS}
        numbers |= {"updates": self._updates, "clock": self._clock}
        lda_file.write_model(path, self.word_topics, self._stamps, numbers)

    @classmethod
    def load(cls, path: PathLike, *, cache: bool = True, device: Any = "cpu") -> Self:
        """Read a model that ``save`` wrote."""
        values, stamps, numbers = lda_file.read_model(path, (*_SETTINGS, "updates", "clock"))
        updates, clock = numbers.pop("updates"), numbers.pop("clock")
        model = cls(len(values), values.shape[1], cache=cache, device=device, **numbers)
        model._table, model._stamps = TopicTable(values.to(device), cache), stamps.to(device)
        model._updates = as_count(updates, "updates")
        model._clock = number_within(clock, "clock", -math.inf, stamps.min().item())
        return model

    def _corpus(self, g: DGLGraph, needs_words: bool = False) -> Corpus:
        corpus = read_corpus(g, self.num_words, self.word_topics.device)
        if needs_words and not corpus.counts.any():
            raise DGLError("These documents hold no word.")
        return corpus

    def _shares(self, doc_topics: Tensor) -> Tensor:
        if not isinstance(doc_topics, Tensor) or doc_topics.shape[1:] != (self.num_topics,):
            raise DGLError(
                f'"doc_topics" must be a tensor (D, {self.num_topics}), as of transform.'
            )
        shares = doc_topics.detach().to(self._table.totals)
        shares = shares / shares.sum(1, keepdim=True)
        if not ((doc_topics >= 0).all() and shares.isfinite().all()):
            raise DGLError('Each row of "doc_topics" must be finite, not negative and not all 0.')
        return shares

    def _generator(self) -> torch.Generator:
        return torch.Generator(self.word_topics.device).manual_seed(rng.next_key())

    def _infer(self, corpus: Corpus, weights: Tensor) -> Tensor:
        """Return the documents' Dirichlet parameters (D, K): messages go from words to them."""
        if not self._updates:
            raise DGLError("The model has no topics yet: call fit or partial_fit first.")
        indptr, words, _ = corpus.relation.csr()
        settings = self.doc_prior, self.tolerance, self.max_iterations
        return _infer_topics(
            indptr, words, corpus.counts, weights, self._table.offsets(), *settings
        )

    def _update(self, corpus: Corpus, kept: Tensor, gain: float) -> None:
        """Keep a share (V,) of each word's counts, and add ``gain`` times what documents send."""
        (relation, counts, words), table, prior = corpus, self._table, self.word_prior
        if not self._updates:
            self._break_symmetry(words)
        self._updates += 1
        weights = table.weights(words)
        own = topics.relative_weights(self._infer(corpus, weights).digamma_() + table.offsets())
        ratios = counts[:, None] / sddmm(relation, "dot", own, weights)
        by_word = relation.csc()
        eids = by_word.edge_ids()
        # A few words at a time, or the messages would be a third copy of the parameters.
        for part in table.chunks(len(words)):
            indptr = by_word.indptr[part.start : part.stop + 1]
            span = slice(int(indptr[0]), int(indptr[-1]))
            edges = indptr - indptr[0], by_word.indices[span], eids[span]
            received = kernels.spmm_sum(*edges, "mul", own[:, None], ratios[:, None], False)[:, 0]
            old = (table.values[words[part]] - prior) * kept[part, None]
            table.write(words[part], prior + old + gain * (weights[part] * received))

    def _break_symmetry(self, words: Tensor) -> None:
        """Give the first words about one occurrence in each topic, with a spread of a tenth."""
        generator = self._generator()
        for part in self._table.chunks(len(words)):
            rows = self.word_topics[words[part]].uniform_(0.83, 1.17, generator=generator)
            self._table.write(words[part], rows + self.word_prior)
