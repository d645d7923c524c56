"""What the rewrite did with each norm that it met."""

from collections.abc import Iterable
from typing import NamedTuple


class NormReport(NamedTuple):
    module: str  # Its path in the model, or the name of its node.
    kind: str
    fused: tuple[str, ...]  # What went into our call with it.
    left: str | None  # Why it was left as it was, if it was.

    def __str__(self) -> str:
        outcome = (
            " + ".join((self.kind, *self.fused)) if self.left is None else f"{self.kind} left as it was: {self.left}"
        )
        return f"{self.module}: {outcome}"


class FusionReport(list[NormReport]):
    def __init__(self, norms: Iterable[NormReport] = (), copies: Iterable[NormReport] = ()) -> None:
        super().__init__(norms)
        self.copies = list(copies)  # The pads, concatenations and such that no norm took in.
        self.passes: list[NormReport] = []  # The calls that fuse such work where there is no norm.
        self.blocks: list[NormReport] = []  # Those of a converted model that could not be followed.

    def add(self, calls: Iterable[NormReport], copies: Iterable[NormReport]) -> None:
        for call in calls:
            (self.passes if call.kind == "pass" else self).append(call)
        self.copies += copies

    def __str__(self) -> str:
        left = sum(norm.left is not None for norm in self)
        return "\n".join(
            (
                *map(str, (*self.blocks, *self.copies, *self.passes, *self)),
                f"{len(self) - left} norms replaced, {left} left",
            )
        )


COMPILED = FusionReport()


def fusion_report(clear: bool = False) -> FusionReport:
    """Every norm in the graphs rewritten so far, or since the last call with `clear`. Print it, or go through it."""
    report = FusionReport(COMPILED, COMPILED.copies)
    report.passes, report.blocks = [*COMPILED.passes], [*COMPILED.blocks]
    for part in (COMPILED, COMPILED.copies, COMPILED.passes, COMPILED.blocks) if clear else ():
        part.clear()
    return report
