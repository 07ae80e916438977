"""What alternating least squares minimises."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

# Float32 cannot balance a larger weight, or rating, against the ordinary ones.
LARGEST = 1e6
CROWD = 5000
UNOBSERVED_PER_OBSERVED = 30


class Penalty(NamedTuple):
    """A row's L2 weight, as a sum of terms. Its observed weight is the sum of its pairs' weights."""

    constant: float = 0
    per_rating: float = 0
    per_weight: float = 0
    # The unobserved pairs add `share` times the observed weight, but no more than `ceiling`.
    share: float = 0
    ceiling: float = 0


@dataclass(frozen=True)
class Loss:
    """Weighted squared error of the scores x·y, plus an L2 penalty on each row of factors."""

    implicit: bool
    alpha: float
    regularization: float
    regularizer: Literal["frequency", "count", "constant"]

    def penalty(self, other_count: int) -> Penalty:
        """The regulariser for rows that face `other_count` rows on the other side."""
        scale = self.regularization
        match self.regularizer:
            case "frequency":
                crowd = min(other_count, CROWD) if self.implicit else 0
                share = scale * UNOBSERVED_PER_OBSERVED
                return Penalty(per_weight=scale, share=share, ceiling=scale * crowd)
            case "count":
                return Penalty(per_rating=scale)
            case "constant":
                return Penalty(constant=scale)
