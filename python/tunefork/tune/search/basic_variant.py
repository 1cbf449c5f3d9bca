"""The default searcher."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tunefork.tune import _checks
from tunefork.tune.search._builtin import BuiltinSearcher


class BasicVariantGenerator(BuiltinSearcher):
    """Random draws at every point of the grid; with `constant_grid_search`, one draw for the whole grid."""

    def __init__(
        self,
        points_to_evaluate: Sequence[dict[str, Any]] | None = None,
        max_concurrent: int = 0,
        constant_grid_search: bool = False,
        random_state: Any = None,
    ) -> None:
        super().__init__(points_to_evaluate=points_to_evaluate, seed=random_state)
        self.max_concurrent = _checks.whole("max_concurrent", max_concurrent or 0, least=0)
        self._constant_grid = bool(constant_grid_search)

    def _algorithm(self) -> Any:
        return {"random": {"constant_grid": self._constant_grid}}
