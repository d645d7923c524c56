"""Grows a norm into one fused call, by the work before and after it that nothing else looks at."""

from typing import Any

from torch.fx import Node

from ..operators import (
    UPSAMPLED,
    fuses_plane_mean,
    fuses_shift,
    fuses_tail,
    fuses_upsampling,
    has_tail,
    ops,
    tensors_of,
)
from ..shift_ops import PATTERNS
from .borders import read_borders
from .conversions import read_conversion
from .effects import can_replace, share_storage
from .forking import is_plane_mean
from .nodes import (
    CONVOLUTIONS,
    PRODUCTS,
    SUMS,
    are_equal,
    argument,
    is_one,
    name_of,
    only_user,
    operands,
    pieces_of,
    value_of,
    writes_first_argument,
)
from .norms import Norm
from .upsampling import read_upsampling

ACTIVATIONS = ("relu", "leaky_relu", "relu6", "silu", "gelu", "hardswish", "mish")


def read_activation(node: Node) -> dict[str, Any] | None:
    name = (name_of(node) or "").removesuffix("_")
    if name == "hardtanh" and (argument(node, 1, "min_val"), argument(node, 2, "max_val")) == (0, 6):
        return {"activation": "relu6"}
    if name == "gelu" and node.kwargs.get("approximate") == "tanh":
        return {"activation": "gelu_tanh"}
    if name == "leaky_relu":
        slope = argument(node, 1, "negative_slope", 0.01)
        return {"activation": name, "negative_slope": slope}
    return {"activation": name} if name in ACTIVATIONS else None


def is_private_sum(total: Node) -> bool:
    """A sum in place also changes its first term, which only a convolution's result is sure to survive unseen."""
    x = total.all_input_nodes[0]
    return not writes_first_argument(total) or (name_of(x) in CONVOLUTIONS and len(x.users) == 1)


def is_in_memory(node: Node) -> bool:
    """Inductor would fuse anything else into the sum, and never write it."""
    return (
        node.op == "placeholder"
        or name_of(node) in CONVOLUTIONS
        or len(node.users) > 1
        or "from_normshift" in node.meta
    )


def has_pending_bias(node: Node) -> bool:
    return name_of(node) in CONVOLUTIONS and argument(node, 2, "bias") is not None


class Fusion:
    """Matches the formula of docs/pytorch.md, from the norm outwards."""

    def __init__(self, norm: Norm, writes: dict[Any, Node], is_eager: bool) -> None:
        """`writes` is from `last_writes`. An eager graph will run as it is, with no Inductor to fuse what is left."""
        self.is_eager = is_eager
        self.call, self.length, self.writes = norm.call, norm.length, writes
        self.x = value_of(norm.call.x)
        self.norm, self.own_nodes = norm.nodes[0], set(norm.nodes)
        self.y = self.last = norm.nodes[-1]  # The node that gives y, and the one whose place the call takes.
        self.next_cache: Node | None = None
        self.plane_mean: Node | None = None
        self.nodes = set(norm.nodes)  # Those whose work the call takes over.
        self.convolutions: list[Node] = []  # Those that hand their bias over.
        # With sample axes, a bias has a gradient for each frame or pixel.
        self.takes_rows = self.call.groups != 0 and not (self.call.sample_axes and value_of(self.y).requires_grad)
        # A converted module may come with some of these.
        self.parts = [
            name for name in ("input_bias", "scale", "shift", "residual") if getattr(self.call, name) is not None
        ]
        self.parts += [self.call.activation] if self.call.activation != "identity" else []

        if self.call.input_bias is None and self.own_nodes.issuperset(self.call.x.users):
            self.take_input_bias("x")
        if set(self.parts) <= {"input_bias"}:
            self.take_modulation()
            self.take_maps()
        if self.call.activation == "identity" and self.call.residual is None:
            self.take_residual(after_activation=False)
        if self.call.activation == "identity" and not self.call.residual_after_activation:
            self.take_activation()
        if self.call.activation != "identity" and self.call.residual is None:
            self.take_residual(after_activation=True)
        self.take_conversion()
        self.take_border()
        self.take_conversion()
        # Other users of the sum have to come after the call, so these wait until its place is known.
        self.total = self.call.x
        if self.call.groups != 0:
            self.take_skip()
            self.take_join()
        for field in UPSAMPLED:
            self.take_upsampling(field)
        if self.call.groups != 0:
            for term in (self.call.x, self.call.skip, self.call.x2):
                self.take_convolution_bias(term)
        self.take_plane_mean()
        self.take_shift()

    def is_in_memory(self, node: Node) -> bool:
        return self.is_eager or is_in_memory(node) or read_upsampling(node) is not None

    def take_upsampling(self, field: str) -> None:
        """All that a call upsamples has the same factors."""
        node = getattr(self.call, field)
        found = read_upsampling(node)
        if found is None or value_of(self.y).requires_grad or self.call.upsample not in (None, found.factors):
            return
        is_own = not self.has_other_users(node) and sum(each is node for each in tensors_of(self.call)) == 1
        upsampled = (0 if self.call.upsample is None else self.call.upsampled) | 1 << UPSAMPLED.index(field)
        if is_own and self.is_like_x(node) and fuses_upsampling(self.call._replace(upsample=found.factors), self.x):
            self.take(
                "upsampling", found.nodes, self.y, upsample=found.factors, upsampled=upsampled, **{field: found.source}
            )

    def take_plane_mean(self) -> None:
        if (
            self.call.sample_axes != 0
            or not fuses_plane_mean(self.call, self.x)
            or value_of(self.y).dtype != self.x.dtype
        ):
            return
        for user in self.y.users:
            if is_plane_mean(user, self.x.dim()) and can_replace(self.nodes, self.call, also_moved=user):
                self.call, self.plane_mean = self.call._replace(return_mean=True), user
                self.parts.append("plane mean")
                return

    def take_shift(self) -> None:
        user = only_user(self.y)
        if (
            user is None
            or user.target is not ops.shift.default
            or self.convolutions
            or not fuses_shift(self.call, self.x)
        ):
            return
        _, pattern, *settings, reverse = user.args
        if pattern in PATTERNS and reverse is False and all(type(each) is int for each in settings):
            self.take("shift of channels", [user], then_shift=[PATTERNS.index(pattern), *settings])

    def without_bias(self, total: Node) -> tuple[Node, Node] | None:
        """Backward then reads both terms. Inductor's does too, unless they are the same size."""
        for x, bias in operands(total, SUMS):
            if is_private_sum(total) and self.is_like_x(x) and self.is_row(bias) and not self.is_like_x(bias):
                return x, bias
        return None

    def take_input_bias(self, field: str) -> None:
        if terms := self.without_bias(total := getattr(self.call, field)):
            self.take("input_bias", [total], input_bias=terms[1], **{field: terms[0]})

    def take_skip(self) -> None:
        total = self.call.x

        def is_biased(term: Node) -> bool:
            terms = self.without_bias(term) if self.call.input_bias is None and len(term.users) == 1 else None
            return terms is not None and self.is_in_memory(terms[0])

        for x, skip in sorted(operands(total, SUMS), key=lambda pair: name_of(pair[0]) not in CONVOLUTIONS):
            if x is skip or not (self.is_like_x(x) and self.is_like_x(skip) and self.is_in_memory(skip)):
                continue
            if self.is_in_memory(x) or is_biased(x):
                if is_private_sum(total) and self.can_return(total):
                    self.take("skip", [total], x=x, skip=skip, return_sum=self.has_other_users(total))
                if self.call.x is x and is_biased(x):
                    self.take_input_bias("x")
                return

    def take_join(self) -> None:
        """By pixel, the kernel takes four channels at a time from either side."""
        total, pieces = self.call.x, pieces_of(self.call.x, 1)
        values = [value_of(piece) for piece in pieces]
        if (
            len(pieces) == 2
            and self.call.skip is None
            and all(
                self.has_type_of_x(value) and type(value.shape[1]) is int and value.shape[1] > 0 for value in values
            )
            and (self.call.sample_axes == 0 or (self.call.groups == 1 and values[0].shape[1] % 4 == 0))
            and any(map(self.is_in_memory, pieces))
            and self.can_return(total)
        ):
            self.take("concatenation", [total], x=pieces[0], x2=pieces[1], return_sum=self.has_other_users(total))

    def take_convolution_bias(self, producer: Any) -> None:
        """cuDNN does not add a convolution's bias, so that would be a kernel of its own."""
        if name_of(producer) not in CONVOLUTIONS or not self.takes_rows:
            return
        is_shared = self.has_other_users(producer)
        if not self.can_return(producer) or (is_shared and producer is not self.total):
            return
        weight, bias = (value_of(argument(producer, *place)) for place in ((1, "weight"), (2, "bias")))
        if (
            type(bias) is type(self.x)
            and weight.dim() == self.x.dim()
            and can_replace(self.nodes, self.call, also_moved=producer)
        ):
            self.convolutions.append(producer)
            self.call = self.call._replace(return_sum=self.call.return_sum or is_shared)
            self.parts.append("convolution bias")

    def has_other_users(self, node: Node) -> bool:
        return not self.nodes.issuperset(node.users)

    def can_return(self, total: Node) -> bool:
        """Whether the call uses this only as a term of its sum, and that can serve its other users, if it has any."""
        others = [user for user in total.users if user not in self.nodes]
        readers = {self.norm if user in self.own_nodes else user for user in total.users if user in self.nodes}
        if sum(field is total for field in tensors_of(self.call)) > 1 or len(readers) > 1:
            return False
        is_unchanged = self.call.input_bias is None and not share_storage([total], self.writes)
        return not others or (is_unchanged and min(others) > self.last)

    def take_border(self) -> None:
        for fields, nodes, y, next_cache in read_borders(self.y):
            results = {y, next_cache or y}
            is_closed = all(nodes.issuperset(node.users) for node in {self.y, *nodes} - results)
            is_in_time = all(user in nodes or user > max(nodes) for result in results for user in result.users)
            if is_closed and is_in_time and ("cache" not in fields or self.has_type_of_x(value_of(fields["cache"]))):
                parts = ["padding"] + ["cache"] * ("cache" in fields) + ["next cache"] * (next_cache is not None)
                if self.take(parts[0], sorted(nodes), y, **fields):
                    self.parts += parts[1:]
                    self.next_cache = next_cache
                    return

    def take_conversion(self) -> None:
        if self.call.out_dtype is None and (found := read_conversion(self.y, self.x.dtype, self.is_eager)):
            self.take("conversion", found[1], **found[0])

    def take_modulation(self) -> None:
        user = only_user(self.y)
        if name_of(user) == "addcmul" and len(user.args) == 3 and not user.kwargs:
            shift, *factors = user.args
            for own, gain in (factors, factors[::-1]):
                if own is self.y and self.is_row(scale := self.scale_in(gain)) and self.is_row(shift):
                    self.take("scale and shift", [gain, user], scale=scale, shift=shift)
            return
        for own, gain in operands(user, PRODUCTS):
            if own is self.y and self.is_row(scale := self.scale_in(gain)):
                self.take("scale", [gain, user], scale=scale)
        for own, shift in operands(user := only_user(self.y), SUMS):
            if own is self.y and self.is_row(shift) and (self.call.scale is not None or not self.is_like_x(shift)):
                self.take("shift", [user], shift=shift)

    def take_maps(self) -> None:
        for own, gain in operands(user := only_user(self.y), PRODUCTS):
            if own is self.y and len(getattr(gain, "users", ())) == 1 and self.is_map(scale := self.scale_in(gain)):
                self.take("scale map", [gain, user], scale_map=scale, scale_map_plus_one=True)
            elif own is self.y and self.is_map(gain):
                self.take("scale map", [user], scale_map=gain)
        # A whole tensor that comes alone is taken as the residual.
        for own, shift in operands(user := only_user(self.y), SUMS):
            if own is self.y and self.is_map(shift) and (self.call.scale_map is not None or not self.is_like_x(shift)):
                self.take("shift map", [user], shift_map=shift)

    def take_residual(self, after_activation: bool) -> None:
        for own, residual in operands(user := only_user(self.y), SUMS):
            if own is self.y and residual is not own and self.is_like_x(residual):
                self.take("residual", [user], residual=residual, residual_after_activation=after_activation)

    def take_activation(self) -> None:
        user = only_user(self.y)
        fields = read_activation(user) if user is not None and user.all_input_nodes[0] is self.y else None
        if fields:
            self.take(fields["activation"], [user], **fields)

    def take(self, part: str, nodes: list[Node], y: Node | None = None, **fields: Any) -> bool:
        """Unless it is given, y comes from whichever is later: the last of these nodes, or the node it came from."""
        call, y = self.call._replace(**fields), y or max(self.y, *nodes)
        needs_gradient = any(value_of(node).requires_grad for node in (self.y, y))
        if (has_tail(call) and not fuses_tail(call, self.x, needs_gradient)) or not can_replace(
            {*self.nodes, *nodes}, call
        ):
            return False
        self.nodes.update(nodes)
        self.call, self.y, self.last = call, y, max(self.last, *nodes)
        self.parts.append(part)
        return True

    def scale_in(self, gain: Any) -> Any:
        """The scale, if `gain` is 1 + scale and stays that."""
        for scale, one in () if share_storage([gain], self.writes) else operands(gain, ("add",)):
            if isinstance(one, int | float) and one == 1:
                return scale
        return None

    def has_type_of_x(self, value: Any) -> bool:
        return type(value) is type(self.x) and value.dtype == self.x.dtype and value.device == self.x.device

    def is_like_x(self, node: Any) -> bool:
        return self.has_type_of_x(value_of(node)) and are_equal(value_of(node).shape, self.x.shape)

    def is_map(self, node: Any) -> bool:
        """Not where Inductor does better: on a convolution's bias, and on the gradient of what is broadcast."""
        value = value_of(node)
        if not self.has_type_of_x(value) or value.dim() > self.x.dim() or node is self.y:
            return False
        if self.is_like_x(node):
            return self.is_eager or (self.is_in_memory(node) and not has_pending_bias(node))
        sizes = zip(value.shape[::-1], self.x.shape[::-1], strict=False)
        return not value.requires_grad and all(is_one(size) or are_equal([size], [whole]) for size, whole in sizes)

    def is_row(self, node: Any) -> bool:
        """A group norm's [1, C, 1, ...] or [C, 1, ...], or without sample axes [N, C, 1, ...]."""
        value, rank = value_of(node), self.x.dim()
        if not self.takes_rows or not self.has_type_of_x(value) or value.dim() not in (rank, rank - 1):
            return False
        samples, channels, *plane = [1] * (rank - value.dim()) + list(value.shape)
        fits = is_one(samples) or (self.call.sample_axes == 0 and are_equal([samples], self.x.shape[:1]))
        return fits and are_equal([channels], self.x.shape[1:2]) and all(map(is_one, plane))
