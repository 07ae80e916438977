"""A clustering's own keys in its `[models.NAME]` table."""

from typing import Literal

from pydantic import Field

from gemsbok.table.settings import TableSettings


class KMeansSettings(TableSettings):
    k: int = Field(default=10, ge=2, le=10_000)
    iterations: int = Field(default=100, ge=1, le=10_000)
    scale: bool = True
    init: Literal["k-means||", "random"] = "k-means||"
    measure: Literal["silhouette", "dunn", "davies_bouldin", "sse"] = "silhouette"
    seed: int = Field(default=0, ge=0)
