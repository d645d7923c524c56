"""timm's layers that are a norm and its activation in one. They call torch's functions directly, so only a forward
of ours lets them synchronise, or keeps our kernels in them where no block around them is fused."""

from typing import Any

from torch import Tensor

from .modules import FusedNorm
from .operators import is_ordinary
from .stock_code import activation_of, may_be_skipped


class FusingNormAct:
    def forward(self: Any, x: Tensor) -> Any:
        is_plain = self._own_activation() == "identity"
        if self._is_patched() or (is_plain and self._leaves_it_to_the_rewrite(x)):
            return self._replaced.forward(self, x)
        name, drops_nothing = activation_of(self.act), activation_of(self.drop) == "identity"
        if (
            name
            and is_plain
            and drops_nothing
            and is_ordinary(x)
            and may_be_skipped(self.act)
            and may_be_skipped(self.drop)
        ):
            return self._normalise(
                x, activation=name, negative_slope=self.act.negative_slope if name == "leaky_relu" else 0.0
            )
        return self.act(self.drop(FusedNorm.forward(self, x)))
