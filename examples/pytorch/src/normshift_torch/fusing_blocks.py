"""Forward methods that fuse a norm with the activation module after it.

Both modules stay in the model as they were, and each call looks at them anew. So a hook on either still sees its usual
values, and a tool that replaces the norm does not lose the activation.
"""

from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as every_module

from .modules import FusedNorm

# By the name of the class, since a subclass may compute something else, and timm need not be installed.
ACTIVATION_CLASSES = {
    "torch.nn.modules.linear.Identity": "identity",
    **{
        f"torch.nn.modules.activation.{name}": name.lower()
        for name in ("ReLU", "ReLU6", "SiLU", "GELU", "Hardswish", "Mish")
    },
    "torch.nn.modules.activation.LeakyReLU": "leaky_relu",
    "timm.layers.activations.GELU": "gelu",
    "timm.layers.activations.GELUTanh": "gelu_tanh",
}


def activation_of(module: Any) -> str | None:
    name = ACTIVATION_CLASSES.get(f"{type(module).__module__}.{type(module).__name__}")
    return "gelu_tanh" if isinstance(module, nn.GELU) and name and module.approximate == "tanh" else name


def may_be_skipped(module: nn.Module) -> bool:
    """Whether calling it does no more than its class's forward."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
        or every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
        or every_module._global_backward_hooks
        or every_module._global_backward_pre_hooks
    )


def fuse(norm: Any, activation: Any, x: Any, residual: Tensor | None = None) -> Tensor | None:
    """None, with nothing run, unless the activation can be fused into the norm."""
    name = activation_of(activation)
    if name is None or type(x) is not Tensor or norm.activation != "identity" or not may_be_skipped(activation):
        return None
    slope = activation.negative_slope if name == "leaky_relu" else 0.0
    y: Tensor = norm._normalise(x, activation=name, negative_slope=slope, residual=residual)
    return y


def is_only_a_norm(module: nn.Module) -> bool:
    return type(module).forward is FusedNorm.forward and may_be_skipped(module)


def norm_and_activation(norm: Any, activation: Any, x: Tensor, residual: Tensor | None = None) -> Any:
    y = fuse(norm, activation, x, residual) if is_only_a_norm(norm) else None
    if y is not None:
        return y
    return activation(norm(x) if residual is None else norm(x) + residual)


class FusingSequential:
    def forward(self: Any, input: Any) -> Any:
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
        y = fuse(self, self.act, x) if type(self.drop) is nn.Identity and may_be_skipped(self.drop) else None
        return self.act(self.drop(FusedNorm.forward(self, x))) if y is None else y


class FusingBasicBlock:
    """torchvision's, as is the next."""

    def forward(self: Any, x: Tensor) -> Any:
        inner = self.conv2(norm_and_activation(self.bn1, self.relu, self.conv1(x)))
        return norm_and_activation(self.bn2, self.relu, inner, x if self.downsample is None else self.downsample(x))


class FusingBottleneck:
    def forward(self: Any, x: Tensor) -> Any:
        inner = self.conv2(norm_and_activation(self.bn1, self.relu, self.conv1(x)))
        inner = self.conv3(norm_and_activation(self.bn2, self.relu, inner))
        return norm_and_activation(self.bn3, self.relu, inner, x if self.downsample is None else self.downsample(x))
