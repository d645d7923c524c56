"""Grows a norm into one fused call, by the work before and after it that nothing else looks at."""

from collections.abc import Iterator
from typing import Any

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..operators import BUILT
from .nodes import (
    argument,
    changes_mode,
    name_of,
    share_storage,
    storage_of,
    value_of,
    writes_first_argument,
    written_by,
)
from .norms import Norm

SUMS = ("add", "add_", "iadd")
PRODUCTS = ("mul", "mul_", "imul")
CONVOLUTIONS = ("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
ACTIVATIONS = ("relu", "leaky_relu", "relu6", "silu", "gelu", "hardswish", "mish")


def is_one(size: Any) -> bool:
    return statically_known_true(size == 1)


def are_equal(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(statically_known_true(m == n) for m, n in zip(a, b, strict=True))


def operands(node: Any, names: tuple[str, ...]) -> Iterator[tuple[Any, Any]]:
    """Both ways round, unless the operation overwrites the first."""
    if name_of(node) in names and len(node.args) == 2 and not node.kwargs:
        yield node.args
        if not writes_first_argument(node):
            yield node.args[::-1]


def read_activation(node: Node) -> dict[str, Any] | None:
    name = (name_of(node) or "").removesuffix("_")
    if name == "hardtanh" and (argument(node, 1, "min_val"), argument(node, 2, "max_val")) == (0, 6):
        return {"activation": "relu6"}
    if name == "gelu" and node.kwargs.get("approximate") == "tanh":
        return {"activation": "gelu_tanh"}
    if name == "leaky_relu":
        slope = argument(node, 1, "negative_slope", 0.01)
        return {"activation": name, "negative_slope": slope}
    return {"activation": name} if name in ACTIVATIONS and "out" not in node.kwargs else None


class Fusion:
    """Matches in the order of the formula: act(norm(x + input_bias) * (1 + scale) + shift + residual)."""

    def __init__(self, norm: Norm) -> None:
        self.call = norm.call
        self.x = value_of(norm.call.x)
        self.norm, self.last = norm.nodes[0], norm.nodes[-1]
        self.nodes = set(norm.nodes)  # Those whose work the call takes over.
        self.convolution: Node | None = None  # One that hands its bias over.
        # A converted module may come with some of these.
        self.parts = [
            name for name in ("input_bias", "scale", "shift", "residual") if getattr(self.call, name) is not None
        ]
        self.parts += [self.call.activation] if self.call.activation != "identity" else []

        if self.call.groups != 0 and self.call.input_bias is None:
            self.take_input_bias()
        if self.call.groups != 0 and set(self.parts) <= {"input_bias"}:
            self.take_modulation()
        if self.call.activation == "identity" and self.call.residual is None:
            self.take_residual(after_activation=False)
        if self.call.activation == "identity" and not self.call.residual_after_activation:
            self.take_activation()
        if self.call.activation != "identity" and self.call.residual is None:
            self.take_residual(after_activation=True)
        if self.call.groups != 0:
            self.take_convolution_bias()

    def take_input_bias(self) -> None:
        total = self.call.x
        for x, bias in operands(total, SUMS) if len(total.users) == 1 else ():
            # A sum in place also changes x, which only a convolution's result is sure to survive unseen.
            is_private = not writes_first_argument(total) or (name_of(x) in CONVOLUTIONS and len(x.users) == 1)
            if is_private and self.is_like_x(x) and self.is_per_channel(bias):
                self.take("input_bias", [total], x=x, input_bias=bias)
                return

    def take_convolution_bias(self) -> None:
        """cuDNN does not add a convolution's bias, so that would be a kernel of its own."""
        producer = self.call.x
        if name_of(producer) not in CONVOLUTIONS or len(producer.users) != 1:
            return
        weight, bias = (value_of(argument(producer, *place)) for place in ((1, "weight"), (2, "bias")))
        if (
            type(bias) is type(self.x)
            and weight.dim() == self.x.dim()
            and self.can_move_to_end({*self.nodes, producer})
        ):
            self.convolution = producer
            self.parts.append("convolution bias")

    def take_modulation(self) -> None:
        user = self.only_user()
        if name_of(user) == "addcmul" and len(user.args) == 3 and not user.kwargs:
            shift, *factors = user.args
            for own, gain in (factors, factors[::-1]):
                if own is self.last and (scale := self.scale_in(gain)) and self.is_per_channel(shift):
                    self.take("scale and shift", [gain, user], scale=scale, shift=shift)
            return
        for own, gain in operands(user, PRODUCTS):
            if own is self.last and (scale := self.scale_in(gain)):
                self.take("scale", [gain, user], scale=scale)
        for own, shift in operands(user := self.only_user(), SUMS):
            if own is self.last and self.is_per_channel(shift):
                self.take("shift", [user], shift=shift)

    def take_residual(self, after_activation: bool) -> None:
        for own, residual in operands(user := self.only_user(), SUMS):
            if own is self.last and residual is not own and self.is_like_x(residual):
                self.take("residual", [user], residual=residual, residual_after_activation=after_activation)

    def take_activation(self) -> None:
        user = self.only_user()
        fields = read_activation(user) if user is not None and user.all_input_nodes[0] is self.last else None
        if fields and (self.x.dtype, fields["activation"]) in BUILT:
            self.take(fields["activation"], [user], **fields)

    def take(self, part: str, nodes: list[Node], **fields: Any) -> None:
        if self.can_move_to_end({*self.nodes, *nodes}):
            self.nodes.update(nodes)
            self.last = max(self.last, *nodes)
            self.call = self.call._replace(**fields)
            self.parts.append(part)

    def can_move_to_end(self, nodes: set[Node]) -> bool:
        """The call runs where the last of these did. What comes between must not notice, or change its inputs."""
        read: set[Any] = set()
        updated = (
            {storage_of(self.call.running_mean), storage_of(self.call.running_var)} if not self.call.frozen else set()
        )
        node, last = min(nodes), max(nodes)
        while node is not last:
            if node in nodes:
                read.update(map(storage_of, node.all_input_nodes))
            elif (
                changes_mode(node)
                or share_storage(written_by(node), read)
                or share_storage(node.all_input_nodes, updated)
            ):
                return False
            node = node.next
        return True

    def only_user(self) -> Any:
        return next(iter(self.last.users)) if len(self.last.users) == 1 else None

    def scale_in(self, gain: Any) -> Node | None:
        """The scale, if `gain` is 1 + scale."""
        for scale, one in operands(gain, ("add",)):
            if isinstance(one, int | float) and one == 1 and self.is_per_channel(scale):
                found: Node = scale
                return found
        return None

    def has_type_of_x(self, value: Any) -> bool:
        return type(value) is type(self.x) and value.dtype == self.x.dtype and value.device == self.x.device

    def is_like_x(self, node: Any) -> bool:
        return self.has_type_of_x(value_of(node)) and are_equal(value_of(node).shape, self.x.shape)

    def is_per_channel(self, node: Any) -> bool:
        """[N, C, 1, ...], [1, C, 1, ...] or [C, 1, ...]"""
        value, rank = value_of(node), self.x.dim()
        if not self.has_type_of_x(value) or value.dim() not in (rank, rank - 1):
            return False
        samples, channels, *plane = [1] * (rank - value.dim()) + list(value.shape)
        fits = is_one(samples) or are_equal([samples], self.x.shape[:1])
        return fits and are_equal([channels], self.x.shape[1:2]) and all(map(is_one, plane))
