"""Greedy, sampled, beam and consensus decoding, for anything that follows `Decoder`."""

from mia.decoding.beam import beam_search
from mia.decoding.consensus import consensus
from mia.decoding.decoder import Decoder, Step
from mia.decoding.judge import Judge
from mia.decoding.sampling import greedy, sample
from mia.decoding.search import Decoding, search
from mia.decoding.teacher import attention_along, step_through

__all__ = [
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
    "step_through",
]
