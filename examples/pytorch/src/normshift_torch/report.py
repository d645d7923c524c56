"""What the compile back end did with each norm that it met."""

from collections.abc import Iterable
from typing import NamedTuple


class NormReport(NamedTuple):
    module: str  # Its path in the model, or the name of its node.
    kind: str
    fused: tuple[str, ...]  # What went into our call with it.
    left: str | None  # Why it was left to Inductor, if it was.

    def __str__(self) -> str:
        outcome = (
            " + ".join((self.kind, *self.fused)) if self.left is None else f"{self.kind} left to Inductor: {self.left}"
        )
        return f"{self.module}: {outcome}"


class FusionReport(list[NormReport]):
    def __init__(self, norms: Iterable[NormReport] = (), copies: Iterable[NormReport] = ()) -> None:
        super().__init__(norms)
        self.copies = list(copies)  # The pads, concatenations and such that no norm took in.

    def __str__(self) -> str:
        left = sum(norm.left is not None for norm in self)
        return "\n".join((*map(str, self.copies), *map(str, self), f"{len(self) - left} norms replaced, {left} left"))


COMPILED = FusionReport()


def fusion_report(clear: bool = False) -> FusionReport:
    """Every norm in the graphs compiled so far, or since the last call with `clear`. Print it, or go through it."""
    report = FusionReport(COMPILED, COMPILED.copies)
    if clear:
        COMPILED.clear()
        COMPILED.copies.clear()
    return report
