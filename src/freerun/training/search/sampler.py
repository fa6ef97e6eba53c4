"""Drawing networks for an open search."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from freerun.models.structures import NARX, StateSpace
from freerun.training.dataset import Dataset
from freerun.training.search.choices import Choice
from freerun.training.search.screening import Delays, Outputs

_ORDERS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 28)
_WIDTHS = (2, 3, 5, 8, 12, 16, 24)
_VARIED = ("curriculum", "nonlinearity", "least_variance", "sharpness", "regularisation", "input_order", "delays")


def plain_choice(data: Dataset, family: type, order: int, delays: Delays, integrating: Outputs) -> Choice:
    """A network of the usual width for this much data."""
    width = 3 if data.n_rows < 1500 else 5 if data.n_rows < 10_000 else 8
    size = order + len(data.outputs) - 1 if family is StateSpace else order
    return Choice(family, size, delays, width, integrating=integrating, curriculum=family is NARX)


@dataclass
class Sampler:
    """It draws at random around what suited the linear models, or varies the best so far."""

    data: Dataset
    families: list[type]
    delays: list[Delays]  # repeats make an option likelier
    integrating: list[Outputs]
    orders: dict[type, int]  # of the best linear model of each family
    random: np.random.Generator

    def _any(self, options: Sequence[Any]) -> Any:
        return options[int(self.random.integers(len(options)))]

    def _near(self, value: int, ladder: tuple[int, ...], moves: Sequence[int]) -> int:
        return ladder[int(np.clip(np.searchsorted(ladder, value) + self._any(moves), 0, len(ladder) - 1))]

    def ladder(self) -> Iterator[Choice]:
        """Plain networks of each family and of rising order, so that no search depends on luck to try them."""
        for order, family, delays, integrating in product(
            (2, 3, 4, 6, 8), self.families, dict.fromkeys(self.delays), self.integrating
        ):
            if family is StateSpace or order <= 4:
                yield plain_choice(self.data, family, order, delays, integrating)

    def fresh(self) -> Choice:
        family = self._any(self.families)
        n_outputs = len(self.data.outputs) if family is StateSpace else 1
        small = self._any([1, 2, 2, 3, 3, 3, 4, 4, 6]) + n_outputs - 1
        order = self._any([small, small, self._near(self.orders.get(family, 3), _ORDERS, [-1, 0, 0, 1])])
        return Choice(
            family, order, self._any(self.delays),
            width=self._any(_WIDTHS[:4] if self.data.n_rows < 4000 else _WIDTHS[1:5]),
            input_order=self._any([None, None, order, max(order // 2, 1)]),
            integrating=self._any(self.integrating),
            curriculum=self._any([True, family is NARX, False]),
            start=self._any(["linear", "linear", "random"]),
            nonlinearity=self._any(["anywhere"] * 4 + ["output", "input", "feedback"]),
            least_variance=self._any([1.0, 0.03]),
            sharpness=self._any([0.4, 0.8, 1.5, 2.5]),
            regularisation=self._any([0.15, 0.5, 0.5, 1.5]),
            number=int(self.random.integers(2**32)),
        )  # fmt: skip

    def variation(self, parent: Choice) -> Choice:
        other, field = self.fresh(), self._any(_VARIED)
        return replace(
            parent,
            order=self._near(parent.order, _ORDERS, [-1, 0, 0, 0, 1]),
            width=self._near(parent.width, _WIDTHS, [-1, 0, 0, 1, 1]),
            number=other.number,
            **{field: getattr(other, field)},
        )
