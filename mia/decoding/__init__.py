"""Greedy, sampled, beam and consensus decoding, for anything that follows `Decoder`."""

from mia.decoding.beam import beam_search
from mia.decoding.consensus import consensus
from mia.decoding.constraints import Constraints
from mia.decoding.decoder import Best, Decoder, Step
from mia.decoding.judge import Judge
from mia.decoding.sampling import greedy, sample
from mia.decoding.search import Decoding, search, search_many
from mia.decoding.teacher import attention_along, step_through

__all__ = [
    "Best",
    "Constraints",
    "Decoder",
    "Decoding",
    "Judge",
    "Step",
    "attention_along",
    "beam_search",
    "consensus",
    "greedy",
    "sample",
    "search",
    "search_many",
    "step_through",
]
