"""A recommender's own keys in its `[models.NAME]` table."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from gemsbok.apps.als.catalogue.wishes import MOST_BOOSTS, MOST_CAPS, Cap, Factor, StandingFilter
from gemsbok.apps.als.loss import Loss
from gemsbok.settings import Section

_WEIGHTS = {"view": 1.0, "purchase": 5.0, "dislike": -3.0}
_EXPLICIT = {"regularization": 0.12, "log_strength": False, "ranking": "als", "weights": {}}


class AlsSettings(Section):
    rank: int = Field(default=64, ge=1, le=512)
    iterations: int = Field(default=10, ge=1, le=1000)
    implicit: bool = True
    alpha: float = Field(default=3.0, gt=0, le=1e6)
    regularization: float = Field(default=0.008, gt=0, le=1e6)
    regularizer: Literal["frequency", "count", "constant"] = "frequency"
    log_strength: bool | None = None  # None leaves it to validation, or else means true
    epsilon: float | None = Field(default=None, ge=1e-30, le=1e30)
    decay: float = Field(default=1.0, gt=0, le=1)
    zero_threshold: float = Field(default=0.0, ge=0)
    seed: int = Field(default=0, ge=0)
    ranking: Literal["blend", "als"] = "blend"
    weights: dict[str, Annotated[float, Field(ge=-1e6, le=1e6)]] = _WEIGHTS
    known_items: bool | None = None  # whether recommendations leave them out; None as above
    rescorers: list[str] = []
    filter: StandingFilter | None = None
    boosts: dict[StandingFilter, Factor] = Field(default={}, max_length=MOST_BOOSTS)
    caps: dict[str, Cap] = Field(default={}, max_length=MOST_CAPS)

    @model_validator(mode="wrap")
    @classmethod
    def _defaults_for_ratings(cls, given: Any, validate: Any) -> Self:
        settings: Self = validate(given)
        if settings.implicit:
            if settings.weights:  # naming one type keeps the others, and `{}` has none
                settings.__dict__["weights"] = _WEIGHTS | settings.weights
            return settings
        unset = {k: v for k, v in _EXPLICIT.items() if k not in settings.model_fields_set}
        settings.__dict__.update(unset)
        return settings

    @property
    def loss(self) -> Loss:
        return Loss(self.implicit, self.alpha, self.regularization, self.regularizer)
