"""Greedy, sampled, beam and consensus decoding, for anything that follows `Decoder`."""

from mia.decoding.beam import beam_search
from mia.decoding.consensus import CiderScorer, consensus
from mia.decoding.decoder import Best, Constraints, Decoder, Step
from mia.decoding.sampling import attention_along, greedy, sample, step_through
from mia.decoding.search import Decoding, search

__all__ = [
    "Best",
    "CiderScorer",
    "Constraints",
    "Decoder",
    "Decoding",
    "Step",
    "attention_along",
    "beam_search",
    "consensus",
    "greedy",
    "sample",
    "search",
    "step_through",
]
