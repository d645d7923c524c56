"""Lets a norm's backward add the gradients from two users of its output, which is otherwise a kernel of its own."""

from collections.abc import Iterable

from torch.fx import Node

from ..operators import ops
from ..plane_means import plane_mean
from .effects import Kind, is_our_call, kind_of
from .nodes import CONVOLUTIONS, argument, insert_before, name_of, value_of


def is_plane_mean(user: Node, rank: int) -> bool:
    """As in squeeze-and-excitation."""
    if user.target is plane_mean:
        return True
    if name_of(user) != "mean" or argument(user, 2, "keepdim") is not True or "dtype" in user.kwargs:
        return False
    axes = argument(user, 1, "dim")
    return isinstance(axes, tuple | list) and rank > 2 and set(axes) in (set(range(2, rank)), set(range(2 - rank, 0)))


def make_plane_mean(mean: Node, y: Node, known: Node | None) -> None:
    mean.op, mean.target, mean.args, mean.kwargs = "call_function", plane_mean, (y, known), {}


def has_gradient_in_memory(user: Node) -> bool:
    """Inductor would fuse the sum into the gradient of anything that it compiles itself."""
    return kind_of(user) is Kind.FRESH and (name_of(user) in CONVOLUTIONS or is_our_call(user))


def leaves_graph(user: Node) -> bool:
    return user.op == "output" or (name_of(user) == "contiguous" and all(map(leaves_graph, user.users)))


def fork_outputs(outputs: Iterable[Node], is_eager: bool) -> set[Node]:
    """Returns those that were forked."""
    forked = set()
    for y in outputs:
        users = sorted(y.users)
        if len(users) != 2 or not value_of(y).requires_grad:
            continue
        means = [user for user in users if is_plane_mean(user, value_of(y).dim()) and kind_of(user) is Kind.FRESH]
        others = [user for user in users if user not in means[:1]]
        are_known = is_eager and all(kind_of(user) is Kind.FRESH for user in others)
        if are_known or all(map(has_gradient_in_memory, others)) or (means and leaves_graph(others[0])):
            second = means[0] if means else users[1]
            view = insert_before(second, ops.fork.default, y)
            view.meta["example_value"] = value_of(y)
            second.replace_input_with(y, view)
            if means and second.target is not plane_mean:
                make_plane_mean(second, view, None)
            forked.add(y)
    return forked
