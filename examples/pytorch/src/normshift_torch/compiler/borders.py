"""Reads what a model puts around a norm's output: padding, repeated frames, and a causal convolution's caches."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor
from torch.fx import Node

from .effects import Kind, first_input, is_plain, kind_of
from .nodes import are_equal, argument, constant, is_one, name_of, only_user, pieces_of, value_of

PADDING_MODES = {"constant": "zeros", "replicate": "replicate", "reflect": "reflect"}


class Border(NamedTuple):
    fields: dict[str, Any]  # Of a `NormCall`.
    nodes: set[Node]
    result: Node
    next_cache: Node | None


def have_same_frames(a: Tensor, b: Tensor) -> bool:
    """In shape, whatever their number."""
    return are_equal([*a.shape[:2], *a.shape[3:]], [*b.shape[:2], *b.shape[3:]])


def is_stretch(part: Tensor, whole: Tensor, first: Any) -> bool:
    """Whether one is a view of the other's frames from `first` on."""
    return (
        part.untyped_storage() is whole.untyped_storage()
        and (part.dtype, part.dim(), part.requires_grad) == (whole.dtype, whole.dim(), whole.requires_grad)
        and have_same_frames(part, whole)
        and are_equal([part.storage_offset()], [whole.storage_offset() + first * whole.stride(2)])
        and all(is_one(size) or are_equal([part.stride(i)], [whole.stride(i)]) for i, size in enumerate(part.shape))
    )


def frames_at(node: Any, whole: Node, end: int) -> int:
    """How many of the first frames (`end` is 0) or of the last (-1) this is a view of, however that was spelled."""
    part = value_of(node)
    if not is_plain(part) or part.dim() < 3 or (frames := constant(part.shape[2])) is None:
        return 0
    first = (value_of(whole).shape[2] - frames) * -end
    return frames * any(is_stretch(part, each, first) for each in (value_of(whole), *whole.meta.get("copies", ())))


def views_between(whole: Node, node: Node) -> set[Node]:
    views = set()
    while node is not whole and kind_of(node) is Kind.VIEW:
        views.add(node)
        node = first_input(node)
    return views


def copies_of_edge(piece: Node, y: Node, end: int) -> tuple[int, set[Node]]:
    """How many times this has y's first or last frame, and the nodes that make it."""
    source = first_input(piece) if name_of(piece) in ("repeat", "expand") else piece
    value, edge = value_of(piece), value_of(source)
    if frames_at(source, y, end) != 1 or (copies := constant(value.shape[2])) is None:
        return 0, set()
    return copies * have_same_frames(value, edge), {piece} | views_between(y, source)


def read_frames(y: Node, cat: Node) -> Border | None:
    """Either a cache and then y, or y between copies of its own first and last frames."""
    pieces = pieces_of(cat, 2)
    place, in_plane = pieces.index(y), [0, 0] * (value_of(y).dim() - 3)
    ends = [
        [copies_of_edge(piece, y, end) for piece in some]
        for end, some in ((0, pieces[:place]), (-1, pieces[place + 1 :]))
    ]
    if all(count > 0 for end in ends for count, _ in end):
        widths = [sum(count for count, _ in end) for end in ends]
        nodes = {cat}.union(*(made for end in ends for _, made in end))
        return Border({"pad": in_plane + widths, "padding_mode": "replicate"}, nodes, cat, None)
    if (place, len(pieces)) == (1, 2) and (frames := constant(value_of(pieces[0]).shape[2])):
        return Border({"pad": [*in_plane, frames, 0], "cache": pieces[0]}, {cat}, cat, None)
    return None


def with_padding(border: Border) -> Border:
    for user in border.result.users:
        if name_of(user) != "pad" or first_input(user) is not border.result:
            continue
        pad, mode = argument(user, 1, "pad"), PADDING_MODES.get(argument(user, 2, "mode", "constant"))
        if mode is None or not isinstance(pad, tuple | list) or argument(user, 3, "value") not in (None, 0):
            continue
        inner = border.fields.get("pad", [])
        if all(type(width) is int and width >= 0 for width in pad) and border.fields.get("padding_mode", mode) == mode:
            widths = [sum(inner[i : i + 1]) + sum(pad[i : i + 1]) for i in range(max(len(inner), len(pad)))]
            return Border(border.fields | {"pad": widths, "padding_mode": mode}, border.nodes | {user}, user, None)
    return border


def with_next_cache(border: Border, whole: Node, cache: Node | None) -> Iterator[Border]:
    """`whole` ends with y's last frame. Where y has too few, a model may take the rest from its cache."""
    for view in whole.users:
        copy, frames = only_user(view), frames_at(view, whole, -1)
        if frames == 0 or kind_of(view) is not Kind.VIEW or name_of(copy) != "clone":
            continue
        nodes, pieces = {view, copy}, pieces_of(only_user(copy), 2)
        is_all = cache is not None and are_equal([frames], value_of(whole).shape[2:3])
        if cache is not None and is_all and pieces[1:] == [copy] and (older := frames_at(pieces[0], cache, -1)):
            copy, frames = only_user(copy), frames + older
            nodes.add(copy)
        yield Border(border.fields | {"return_cache": frames}, border.nodes | nodes, border.result, copy)


def read_borders(y: Node) -> list[Border]:
    """The ways to take y's users, from the one that takes the most. Each has yet to be shown safe."""
    cats = [user for user in y.users if value_of(y).dim() > 2 and pieces_of(user, 2).count(y) == 1]
    framed = read_frames(y, cats[0]) if cats else Border({}, set(), y, None)
    if framed is None:
        return []
    borders = [border for border in (with_padding(framed), framed) if border.nodes and value_of(y).dim() > 2]
    cache, ends_with_y = framed.fields.get("cache"), framed.fields.get("pad", [1])[-1] == 0
    found: list[Border] = []
    for border in borders:
        found += with_next_cache(border, y, cache)
        found += with_next_cache(border, framed.result, None) if ends_with_y else []
        found.append(border)
    return found
