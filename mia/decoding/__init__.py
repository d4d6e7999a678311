"""Greedy, sampled, beam and consensus decoding, for anything that follows `Decoder`."""

from mia.decoding.beam import beam_search
from mia.decoding.cider import CiderScorer
from mia.decoding.consensus import consensus
from mia.decoding.decoder import Best, Constraints, Decoder, Step
from mia.decoding.sampling import greedy, sample
from mia.decoding.search import Decoding, search
from mia.decoding.teacher import attention_along, step_through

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
