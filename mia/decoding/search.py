"""From an encoded image to its caption, under a recipe's decoding keys."""

from typing import Annotated, Any, Literal

from pydantic import Field
from torch import Tensor

from mia.config.settings import Added, NonNegative, settings
from mia.decoding.beam import beam_search
from mia.decoding.consensus import consensus
from mia.decoding.decoder import Decoder
from mia.decoding.judge import Judge
from mia.decoding.sampling import sample
from mia.metrics.caption_metrics import BROKEN_ENDINGS
from mia.text.tokenizers import Tokenizer

Limited = Annotated[int, Field(ge=1, lt=1000)]
Temperature = Annotated[float, Field(ge=0.01)]


@settings
class Decoding:
    """The keys that `mia caption` and `mia evaluate` let a user change. docs/using.md explains each."""

    beam: Limited = 3
    max_length: Limited = 20
    length_penalty: Literal["none", "wu", "average"] = "none"
    length_alpha: NonNegative = 0.7
    temperature: NonNegative = 0.0
    consensus: Added[Annotated[int, Field(ge=0, le=1024)]] = 0
    consensus_temperature: Added[Temperature] = 0.7
    no_repeats: bool = False
    no_broken_endings: bool = False
    written: Added[bool] = False

    @property
    def needs_judge(self) -> bool:
        return self.consensus > 0 and not self.temperature


def search(model: Decoder, context: Any, keys: Decoding, tokenizer: Tokenizer, judge: Judge | None) -> Tensor:
    """[B, T]: a sample, the consensus of many, which needs a `judge`, or the best that a beam finds."""
    special = tokenizer.special
    if keys.temperature:
        return sample(model, context, special, 1, keys.max_length, keys.temperature).tokens[:, 0]
    if keys.consensus:
        assert judge is not None
        return consensus(model, context, judge, keys.consensus, keys.max_length, keys.consensus_temperature)
    # A word's piece may differ at the start of a text.
    endings = [tokenizer.encode(f"a {word}")[1:] for word in sorted(BROKEN_ENDINGS) if keys.no_broken_endings]
    best = beam_search(
        model,
        context,
        special,
        keys.beam,
        keys.max_length,
        length_penalty=keys.length_penalty,
        alpha=keys.length_alpha,
        no_repeats=keys.no_repeats,
        bad_endings=[ids[0] for ids in endings if len(ids) == 1],
    )
    return best.tokens
