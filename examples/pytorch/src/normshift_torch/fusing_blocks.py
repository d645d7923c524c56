"""Forward methods that fuse a norm with the activation module after it.

Both modules stay in the model as they were, and each call looks at them anew. So a hook on either still sees its usual
values, and a tool that replaces the norm does not lose the activation.
"""

from typing import Any

from torch import Tensor

from .modules import FusedNorm
from .operators import is_ordinary
from .stock_code import activation_of, may_be_skipped


def fuse(norm: Any, activation: Any, x: Any, residual: Any = None) -> Tensor | None:
    """None, with nothing run, unless the activation can be fused into the norm."""
    name = activation_of(activation)
    if name is None or not is_ordinary(x) or norm._own_activation() != "identity" or not may_be_skipped(activation):
        return None
    # The blocks add their residual in place, which neither promotes a type nor broadcasts x.
    if residual is not None and not (is_ordinary(residual) and (residual.dtype, residual.shape) == (x.dtype, x.shape)):
        return None
    slope = activation.negative_slope if name == "leaky_relu" else 0.0
    y: Tensor = norm._normalise(x, activation=name, negative_slope=slope, residual=residual)
    return y


def is_only_a_norm(module: Any) -> bool:
    return (
        getattr(type(module), "forward", None) is FusedNorm.forward
        and may_be_skipped(module)
        and not module._is_patched()
    )


def norm_and_activation(norm: Any, activation: Any, x: Tensor) -> Any:
    y = fuse(norm, activation, x) if is_only_a_norm(norm) else None
    return activation(norm(x)) if y is None else y


def end_of_block(block: Any, norm: Any, inner: Tensor, x: Tensor) -> Any:
    """A norm that is not only that runs before the shortcut, as it does in torchvision."""
    out = None if is_only_a_norm(norm) else norm(inner)
    shortcut = x if block.downsample is None else block.downsample(x)
    if out is None:
        y = fuse(norm, block.relu, inner, shortcut)
        if y is not None:
            return y
        out = norm(inner)
    out += shortcut
    return block.relu(out)


class FusingSequential:
    def forward(self: Any, input: Any) -> Any:
        if self._is_patched():
            return self._replaced.forward(self, input)
        layers = list(self)
        fused = None
        for index, layer in enumerate(layers):
            if fused is not None:
                input, fused = fused, None
                continue
            if index + 1 < len(layers) and is_only_a_norm(layer):
                fused = fuse(layer, layers[index + 1], input)
            if fused is None:
                input = layer(input)
        return input


class FusingNormAct:
    """timm's layers, which hold their own `drop` and `act`."""

    def forward(self: Any, x: Tensor) -> Any:
        if self._is_patched():
            return self._replaced.forward(self, x)
        y = fuse(self, self.act, x) if activation_of(self.drop) == "identity" and may_be_skipped(self.drop) else None
        return self.act(self.drop(FusedNorm.forward(self, x))) if y is None else y


class FusingBasicBlock:
    """torchvision's, as is the next."""

    def forward(self: Any, x: Tensor) -> Any:
        if self._is_patched():
            return self._replaced.forward(self, x)
        inner = self.conv2(norm_and_activation(self.bn1, self.relu, self.conv1(x)))
        return end_of_block(self, self.bn2, inner, x)


class FusingBottleneck:
    def forward(self: Any, x: Tensor) -> Any:
        if self._is_patched():
            return self._replaced.forward(self, x)
        inner = self.conv2(norm_and_activation(self.bn1, self.relu, self.conv1(x)))
        inner = self.conv3(norm_and_activation(self.bn2, self.relu, inner))
        return end_of_block(self, self.bn3, inner, x)
