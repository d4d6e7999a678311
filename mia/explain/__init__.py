"""Looking inside a run: MIA's attention at each iteration, and where the model looked for each word or answer."""

from mia.explain.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
