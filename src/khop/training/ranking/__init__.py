"""Rank the targets that a source may link to: baselines, blends, and scores over all candidates."""
