"""What alternating least squares minimises."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

# Weights and explicit ratings are clipped to this: float32 cannot balance more against the rest.
LARGEST = 1e6
UNOBSERVED_PER_OBSERVED = 15


class Penalty(NamedTuple):
    """A row's L2 weight, as a sum of terms."""

    constant: float = 0
    per_rating: float = 0
    per_weight: float = 0
    # The unobserved pairs add `share` times the observed weight, but no more than `ceiling`.
    share: float = 0
    ceiling: float = 0


@dataclass(frozen=True)
class Loss:
    """Weighted squared error of the scores x·y, plus an L2 penalty on each row of factors.

    An implicit loss is Hu, Koren and Volinsky's. A pair of strength v has confidence 1 + alpha·|v|
    and should score 1 if v > 0, else 0. Every other pair has confidence 1 and should score 0. A
    row's *observed weight* is its sum of alpha·|v|.

    An explicit loss has the observed pairs only, each of weight 1, and they should score v.

    A row's L2 weight is `regularization` times:

    - `frequency`: its observed weight plus, if implicit, the size of the other side (Rendle et al.,
      arXiv 2110.14037, whose α₀ is 1/alpha and whose λ is `regularization`/(1 + α₀)). Unlike
      theirs, that size counts for at most `UNOBSERVED_PER_OBSERVED` times the observed weight, or
      sparse data and large catalogues would shrink every factor to zero.
    - `count`: its number of ratings, the positive ones if implicit, as in Spark and Oryx.
    - `constant`: one.
    """

    implicit: bool
    alpha: float
    regularization: float
    regularizer: Literal["frequency", "count", "constant"]

    def penalty(self, other_count: int) -> Penalty:
        """The regulariser for rows that face `other_count` rows on the other side."""
        scale = self.regularization
        match self.regularizer:
            case "frequency":
                crowd = other_count if self.implicit else 0
                share = scale * UNOBSERVED_PER_OBSERVED
                return Penalty(per_weight=scale, share=share, ceiling=scale * crowd)
            case "count":
                return Penalty(per_rating=scale)
            case "constant":
                return Penalty(constant=scale)
