"""Hungarian matching in which a class may take several queries: the frequency-based matcher, and plain matching."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from ltss_data.support.errors import InputError


@dataclass(frozen=True)
class Matcher:
    queries_per_class: np.ndarray  # (C,); all ones is plain one-to-one matching
    frequencies: np.ndarray | None = None  # (C,); decides who gives up copies when queries run short

    def copies(self, classes: np.ndarray, queries: int) -> np.ndarray:
        """How many queries each target takes. All keep one; the most frequent classes give up their extras first."""
        if len(classes) > queries:
            raise InputError(f"An image has {len(classes)} classes and the model {queries} queries. Raise `queries`.")
        extras = self.queries_per_class[classes] - 1
        rarest_first = np.argsort(-extras if self.frequencies is None else self.frequencies[classes], kind="stable")
        granted = np.minimum(extras[rarest_first].cumsum(), queries - len(classes))
        extras[rarest_first] = np.diff(granted, prepend=0)
        return extras + 1

    def assign(self, costs: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """costs (..., Q, T) → the matched queries (..., M), and the target (M,) of each."""
        targets = np.repeat(np.arange(len(classes)), self.copies(classes, costs.shape[-2]))
        queries = np.empty((*costs.shape[:-2], len(targets)), np.int64)
        for index in np.ndindex(costs.shape[:-2]):
            queries[index] = linear_sum_assignment(costs[index].T[targets])[1]
        return queries, targets
