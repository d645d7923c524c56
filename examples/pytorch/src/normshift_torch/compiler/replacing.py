"""Puts one call in place of the nodes that a fusion has matched."""

import operator
from functools import partial
from typing import Any

import torch
from torch.fx import Node
from torch.nn import functional

from ..operators import OPTIONS, operator_for, options, with_inputs
from .effects import storage_of
from .forking import make_plane_mean
from .matching import Fusion
from .nodes import argument, insert_before, value_of


def replace(fusion: Fusion) -> list[Node]:
    """Returns the nodes that now give y, the sum if that has other users, and the next cache."""
    call, last, dtype = fusion.call, fusion.last, fusion.x.dtype
    is_trained = value_of(fusion.y).requires_grad
    insert = partial(insert_before, last)

    def unshared(node: Any) -> Any:
        """Our backward may read what the program's own would not, which must not change. Inductor drops the copy."""
        is_written = fusion.writes.get(storage_of(node), last) > last
        if not (is_written and is_trained):
            return node
        copy = insert("clone", node)
        copy.meta["example_value"] = value_of(node)
        return copy

    def as_matrix(node: Node | None) -> Node | None:
        if node is None or value_of(node).dim() == 2:
            return node
        return insert("flatten", node, 1) if value_of(node).dim() == fusion.x.dim() else insert("reshape", node, 1, -1)

    call = with_inputs(call, unshared)
    input_bias = as_matrix(call.input_bias)
    for convolution in fusion.convolutions:
        row = insert("unsqueeze", insert("to", argument(convolution, 2, "bias"), dtype), 0)
        if fusion.call.x2 is not None:
            others = fusion.x.shape[1] - value_of(convolution).shape[1]
            row = insert(functional.pad, row, (others, 0) if convolution is fusion.call.x2 else (0, others))
        input_bias = row if input_bias is None else insert(operator.add, input_bias, row)
        if len(convolution.args) > 2:
            convolution.update_arg(2, None)
        else:
            convolution.update_kwarg("bias", None)

    if fusion.length is not None:
        weight = insert("to", call.weight, torch.promote_types(dtype, torch.float32))
        root = insert(torch.sym_sqrt, insert("size", call.x, 1))
        call = call._replace(weight=insert(operator.truediv, insert(operator.mul, weight, fusion.length), root))

    groups = call.groups
    if groups is None:
        groups = insert("size", call.x, 1) if call.x2 is None else fusion.x.shape[1]
    call = call._replace(input_bias=input_bias, scale=as_matrix(call.scale), shift=as_matrix(call.shift), groups=groups)
    is_static = not fusion.is_eager and all(type(size) is int for size in (*fusion.x.shape, *fusion.x.stride()))
    chosen: dict[str, Any] = dict(zip(OPTIONS, options.as_arguments(is_static), strict=True))
    outputs = insert(operator_for(call), *call._replace(**chosen))

    def output_for(node: Node, index: int, written: Any) -> Node:
        output = insert(operator.getitem, outputs, index)
        # Under autocast the graph may expect float32. Inductor drops the conversion where the next user undoes it.
        if value_of(node).dtype != written:
            output = insert("to", output, value_of(node).dtype)
        output.meta["example_value"] = value_of(node)
        node.replace_all_uses_with(output)
        return output

    results = [output_for(fusion.y, 0, call.out_dtype or dtype)]
    if call.return_sum:
        total = insert(operator.getitem, outputs, 3)
        # It would otherwise need a gradient wherever the norm's weight does.
        results.append(total if value_of(fusion.total).requires_grad else insert("detach", total))
        results[1].meta["example_value"] = value_of(fusion.total)
        fusion.total.replace_all_uses_with(results[1], lambda user: user > last)
    if fusion.next_cache is not None:
        results.append(output_for(fusion.next_cache, 4, dtype))

    if fusion.plane_mean is not None:
        known = insert(operator.getitem, outputs, 5)
        make_plane_mean(fusion.plane_mean, results[0], known)
    unused = {user for user in fusion.norm.users if user.target is operator.getitem and not user.users}
    for node in sorted(fusion.nodes | unused, reverse=True):
        if not node.users:
            node.graph.erase_node(node)
    return results
