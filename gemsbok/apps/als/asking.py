"""What the recommender's routes share: their parameters, and looking ids up."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from gemsbok.app import Array
from gemsbok.apps.als.catalogue.wishes import Wishes
from gemsbok.errors import BadInput, UnknownId
from gemsbok.routes import Ask

if TYPE_CHECKING:
    from gemsbok.apps.als.model import AlsModel, Side

Scores = Iterable[tuple[str, float]]
MOST, MOST_EXPLAINED = 100_000, 100
FEW_IDS, SHORT_HISTORY, SHORT_FOLD = 20, 5000, 500  # what a hurried query takes on
_FLAG = BeforeValidator(lambda given: str(given).lower() == "true")


class Page(BaseModel, frozen=True):
    howMany: int = Field(10, ge=1)
    offset: int = Field(0, ge=0)

    @property
    def end(self) -> int:
        return min(self.offset + self.howMany, 2**31)


class RescoredPage(Page, frozen=True):
    rescorerParams: tuple[str, ...] = ()


class ActivePage(RescoredPage, frozen=True):
    howMany: int = Field(10, ge=0)


class CountPage(Wishes, ActivePage, frozen=True):
    pass


class TopPage(Wishes, RescoredPage, frozen=True):
    @model_validator(mode="after")
    def _not_too_far(self) -> Self:
        if self.end > MOST:
            raise ValueError(f"howMany + offset must not exceed {MOST}")
        return self


class ExplainedPage(TopPage, frozen=True):
    explain: Annotated[bool, _FLAG] = False

    @model_validator(mode="after")
    def _few_to_explain(self) -> Self:
        if self.explain and self.howMany > MOST_EXPLAINED:
            raise ValueError(f"with explain=true, howMany must not exceed {MOST_EXPLAINED}")
        return self


class UserPage(ExplainedPage, frozen=True):
    considerKnownItems: Annotated[bool | None, _FLAG] = None  # None leaves it to the model


def lookup(side: "Side", text: str) -> tuple[int, Array]:
    number = side.ids.find(text)
    if (vector := side.vectors.one(number)) is None:
        raise UnknownId(text)
    return number, vector


def lookup_all(side: "Side", ask: Ask, texts: Sequence[str]) -> tuple[Array, Array]:
    ask.slow_if(len(texts) > FEW_IDS)
    numbers, vectors = zip(*[lookup(side, text) for text in texts], strict=True)
    return np.array(numbers, np.int32), np.array(vectors, np.float64)


def listed(side: "Side", numbers: Array, values: Array) -> Scores:
    return zip(side.ids.texts(numbers), values.tolist(), strict=True)


def context(model: "AlsModel", ask: Ask, segments: Sequence[str]) -> tuple[Array, Array]:
    """The known items among `item` and `item=strength` segments, and their strengths."""
    ask.slow_if(len(segments) > FEW_IDS)
    items, strengths = [], []
    for segment in segments:
        item, strength = model.items.ids.find(segment), 1.0
        if item < 0 and "=" in segment.rstrip("="):  # an id may itself hold or end in "="
            text, _, value = segment.rpartition("=")
            try:
                strength = float(value)
            except ValueError:
                strength = math.nan
            if not abs(strength) < 3e38:
                raise BadInput(f"the strength in {segment!r} is not a finite number")
            item = model.items.ids.find(text)
        if not model.has(item):
            ask.unknown = True
        else:
            items.append(item)
            strengths.append(strength)
    return np.array(items, np.int32), np.array(strengths, np.float32)
