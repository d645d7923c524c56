"""Lets a norm's backward add the gradients from two users of its output, which is otherwise a kernel of its own."""

from collections.abc import Iterable

from torch.fx import Node

from ..operators import ops
from .effects import Kind, is_our_call, kind_of
from .nodes import CONVOLUTIONS, insert_before, name_of, value_of


def has_gradient_in_memory(user: Node) -> bool:
    """Inductor would fuse the sum into the gradient of anything that it compiles itself."""
    return kind_of(user) is Kind.FRESH and (name_of(user) in CONVOLUTIONS or is_our_call(user))


def fork_outputs(outputs: Iterable[Node]) -> set[Node]:
    """Returns those that were forked."""
    forked = set()
    for y in outputs:
        users = sorted(y.users)
        has_two = len(users) == 2 and all(map(has_gradient_in_memory, users))
        if has_two and value_of(y).requires_grad:
            view = insert_before(users[1], ops.fork.default, y)
            view.meta["example_value"] = value_of(y)
            users[1].replace_input_with(y, view)
            forked.add(y)
    return forked
