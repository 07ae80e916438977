"""A rescorer: `rescorerParams=hide:ID` drops an item, and `boost:PREFIX` lifts those so named."""

import numpy as np
import pyarrow.compute as pc

import gemsbok


class ShopRules(gemsbok.Rescorer):
    def rescore(self, candidates):
        if not candidates.params:
            return None  # nothing is scored, and the index answers as usual
        scores = candidates.scores
        for param in candidates.params:
            rule, _, value = param.partition(":")
            if rule == "hide":
                scores[candidates.positions([value])] = np.nan
            elif rule == "boost":
                scores += pc.starts_with(candidates.ids, value).to_numpy()
            else:
                raise gemsbok.BadInput("rescorerParams takes hide:ID or boost:PREFIX")
        return scores
