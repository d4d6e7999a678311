"""From an encoded image to its caption, under a recipe's decoding keys."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from mia.config.settings import Count, NonNegative, settings
from mia.decoding.beam import beam_search
from mia.decoding.consensus import CiderScorer, consensus
from mia.decoding.decoder import Best, Constraints, Decoder
from mia.decoding.sampling import sample
from mia.errors import InputError, a_few
from mia.metrics.captions import BROKEN_ENDINGS
from mia.text.tokenizers import Tokenizer

Limited = Annotated[int, Field(ge=1, lt=1000)]
Temperature = Annotated[float, Field(ge=0.01)]


@settings
class ConsensusSettings:
    """Validation never decodes by consensus, so these have no say in a run's weights."""

    consensus: Annotated[int, Field(ge=0, le=1024)] = 0
    consensus_temperature: Temperature = 0.7
    consensus_floor: Annotated[float, Field(ge=0, lt=1)] = 0.0
    consensus_concepts: NonNegative = 0.0
    consensus_doubt: NonNegative = 0.0
    consensus_likelihood: NonNegative = 0.0
    consensus_once: bool = False


@settings
class Decoding(ConsensusSettings):
    """The keys that `mia caption` and `mia evaluate` let a user change. docs/reference/keys.md explains each."""

    beam: Limited = 3
    max_length: Limited = 20
    min_length: Count = 0
    prompt: str = ""
    length_penalty: Literal["none", "wu", "average"] = "none"
    length_alpha: NonNegative = 0.7
    temperature: NonNegative = 0.0
    no_repeats: bool = False
    no_broken_endings: bool = False
    written: bool = False

    @property
    def by_consensus(self) -> bool:
        return self.consensus > 0 and not self.temperature

    def constraints(self, tokenizer: Tokenizer) -> Constraints:
        """`prompt` and `min_length` in a model's tokens. They are refused if it cannot meet them."""
        text, special = self.prompt.strip(), tokenizer.special
        prompt = tokenizer.encode(text)
        if text and not prompt:
            raise InputError(f"prompt={text!r} has no word in it")
        if special.unk in prompt:
            lacked = [word for word in text.split() if special.unk in tokenizer.encode(word)]
            raise InputError(f"prompt={text!r}: the run's vocabulary lacks {a_few(lacked or [text])}; reword it")
        if len(prompt) >= self.max_length:
            raise InputError(
                f"the prompt has {len(prompt)} tokens, and max_length={self.max_length} counts them too; "
                "shorten it, or raise max_length"
            )
        if self.min_length > self.max_length:
            raise InputError(f"min_length={self.min_length} is above max_length={self.max_length}; raise max_length")
        return Constraints(prompt, self.min_length)


def search(
    model: Decoder,
    context: Any,
    keys: Decoding,
    tokenizer: Tokenizer,
    cider_scorer: CiderScorer | None,
    top: int = 1,
    concepts: Sequence[Mapping[str, float]] = (),
) -> Best:
    """`top` samples, the best draws by consensus, which needs a `cider_scorer`, or the best that a beam finds."""
    special, constraints = tokenizer.special, keys.constraints(tokenizer)
    if keys.temperature:
        drawn = sample(model, context, special, top, keys.max_length, keys.temperature, constraints=constraints)
        scores, order = drawn.log_probs.sum(2).sort(dim=1, descending=True, stable=True)
        return Best(drawn.tokens.gather(1, order[..., None].expand_as(drawn.tokens)).flatten(0, 1), scores.flatten())
    if keys.consensus:
        assert cider_scorer is not None
        return consensus(
            model,
            context,
            cider_scorer,
            keys.consensus,
            keys.max_length,
            keys.consensus_temperature,
            constraints=constraints,
            top=top,
            floor=keys.consensus_floor,
            concepts=concepts,
            concept_weight=keys.consensus_concepts,
            doubt_weight=keys.consensus_doubt,
            likelihood_weight=keys.consensus_likelihood,
            once=keys.consensus_once,
        )
    # A word's piece may differ at the start of a text.
    endings = [tokenizer.encode(f"a {word}")[1:] for word in sorted(BROKEN_ENDINGS) if keys.no_broken_endings]
    return beam_search(
        model,
        context,
        special,
        max(keys.beam, top),
        keys.max_length,
        length_penalty=keys.length_penalty,
        alpha=keys.length_alpha,
        no_repeats=keys.no_repeats,
        bad_endings=[ids[0] for ids in endings if len(ids) == 1],
        constraints=constraints,
        top=top,
    )
