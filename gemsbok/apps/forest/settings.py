"""A forest's own keys in its `[models.NAME]` table."""

from typing import Literal

from pydantic import Field

from gemsbok.table.settings import TargetSettings


class ForestSettings(TargetSettings):
    trees: int = Field(default=100, ge=1, le=5000)
    max_depth: int | None = Field(default=None, ge=1)
    max_bins: int = Field(default=2048, ge=2)
    max_leaves: int = Field(default=10_000_000, ge=10_000, le=50_000_000)  # in all trees together
    impurity: Literal["gini", "entropy", "variance"] | None = None
    min_leaf: int | None = Field(default=None, ge=1)  # these two: by trial, if not given
    features_per_split: int | None = Field(default=None, ge=1)
    seed: int = Field(default=0, ge=0)
