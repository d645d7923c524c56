"""Fuses the blocks of a converted model in eager mode.

At a block's first call Dynamo traces its own forward, the compile back end's rewrite fuses that graph, and torch runs
it operator by operator. Dynamo's guards notice whatever is changed afterwards. A block that cannot be followed from end
to end runs as it was written, and then each block inside it has its turn.
"""

import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.fx import GraphModule
from torch.utils._device import DeviceContext
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from .cache_lists import allow_moving, cache_lists_in, detach_caches
from .operators import PLAIN_TYPES, has_kernel, options
from .report import COMPILED, NormReport
from .stock_code import may_be_skipped

DYNAMO_SETTINGS = {
    "skip_nnmodule_hook_guards": False,
    "specialize_float": True,
    "optimize_ddp": False,  # It would cut the graph up, to overlap what autograd overlaps anyway here.
}
WEAKLY_DYNAMIC = "_dynamo_weak_dynamic_indices"
STATIC = "_dynamo_static_indices"


class ThreadState(threading.local):
    is_capturing = False
    has_started = False  # Until the graph runs nothing has happened, so the block can still run as it was written.


STATE = ThreadState()
CAPTURES = WeakIdKeyDictionary()
NUMBERS = itertools.count()


class NotFollowed(Exception):
    pass


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_capturing() -> bool:
    return STATE.is_capturing


def call_stock(module: Any, args: Any, kwargs: Any, cache_lists: list[list[Any]]) -> Any:
    if not is_compiling():
        raise NotFollowed("Dynamo is switched off")
    detach_caches(cache_lists)
    return module.stock_class.forward(module, *args, **kwargs)


def hooked_module_in(block: nn.Module) -> tuple[str, nn.Module] | None:
    """A hook would be traced too, where its author expects it to run."""
    inside = itertools.islice(block.named_modules(), 1, None)
    return next(((name, module) for name, module in inside if not may_be_skipped(module)), None)


def methods_in(block: nn.Module) -> list[tuple[type, str, Any]]:
    """Dynamo trusts that no one patches torch's own classes, but tools do."""
    classes = {getattr(type(module), "stock_class", type(module)) for module in block.modules()}
    return [
        (each, name, getattr(each, name))
        for each in classes
        for base in each.__mro__[: each.__mro__.index(nn.Module)]
        for name, member in vars(base).items()
        if base.__module__.startswith("torch.") and type(member) is FunctionType and "forward" in name
    ]


@contextmanager
def with_any_sizes(tensors: list[Tensor], direct: list[Any]) -> Iterator[None]:
    """One graph then serves every batch, resolution and number of frames. Only caches, which come in containers, have
    their frames as constants, since those decide a border. The marks must not stay on the caller's tensors."""
    unmarked = [each for each in tensors if not vars(each).keys() & {WEAKLY_DYNAMIC, STATIC}]
    for tensor in unmarked:
        is_cache = tensor.dim() == 5 and not any(tensor is each for each in direct)
        spatial = range(3 if is_cache else 2, tensor.dim() if tensor.dim() > 3 else 0)
        vars(tensor).update(
            {WEAKLY_DYNAMIC: {0, *spatial} if tensor.dim() else set(), STATIC: {2} if is_cache else set()}
        )
    try:
        yield
    finally:
        for tensor in unmarked:
            vars(tensor).pop(WEAKLY_DYNAMIC, None)
            vars(tensor).pop(STATIC, None)


class Capture:
    """What is known about one block."""

    def __init__(self, block: nn.Module) -> None:
        self.block, self.is_left = weakref.ref(block), False
        self.hooked: Callable[[], nn.Module | None] = lambda: None
        self.methods = methods_in(block)
        # Dynamo keeps its graphs, and counts them, for each piece of code.
        code = call_stock.__code__.replace(co_name=f"{type(block).__name__}_{next(NUMBERS)}")
        self.compiled = torch.compile(FunctionType(code, globals()), backend=self.rewrite, fullgraph=True)
        self.look_for_hooks()

    def look_for_hooks(self) -> bool:
        found = hooked_module_in(self.block())  # type: ignore[arg-type]
        self.hooked = weakref.ref(found[1]) if found else lambda: None
        if found:
            self.report(f"{found[0]} has a hook or a wrapped forward")
        return found is not None

    def is_current(self) -> bool:
        return all(getattr(each, name) == method for each, name, method in self.methods)

    def is_wanted(self) -> bool:
        hooked = self.hooked()
        return not self.is_left and (hooked is None or (may_be_skipped(hooked) and not self.look_for_hooks()))

    def report(self, reason: str) -> None:
        COMPILED.blocks.append(NormReport(type(self.block()).__name__, "block", (), reason))

    def rewrite(self, module: GraphModule, _: Any) -> Any:
        from .compiler import eager_graph  # Inductor takes seconds to import.

        if self.look_for_hooks():
            raise NotFollowed("it has a hook")
        graph = eager_graph(module)
        self.methods = methods_in(self.block())  # type: ignore[arg-type]

        def run(*inputs: Any) -> Any:
            STATE.has_started = True
            return graph(*inputs)

        return run

    def run(self, block: Any, args: Any, kwargs: Any, tensors: list[Tensor], cache_lists: list[list[Any]]) -> Any:
        """`NotFollowed`, with nothing done, unless the block has a graph for these arguments."""
        STATE.is_capturing, STATE.has_started = True, False
        allow_moving(cache_lists)
        try:
            with torch._dynamo.config.patch(DYNAMO_SETTINGS), with_any_sizes(tensors, [*args, *kwargs.values()]):
                return self.compiled(block, args, kwargs, cache_lists)
        except Exception as error:
            if STATE.has_started:
                raise
            # A call that is at fault, or that a CUDA graph is recording, says nothing about the next.
            is_passing = isinstance(error, torch._dynamo.exc.TorchRuntimeError) or is_recording(tensors)
            if not is_passing and self.hooked() is None:
                self.is_left = True
                self.report(str(getattr(error, "inner_exception", error)).strip().partition("\n")[0])
            return NotFollowed
        finally:
            STATE.is_capturing = False


def is_recording(tensors: list[Tensor]) -> bool:
    return any(tensor.is_cuda for tensor in tensors) and torch.cuda.is_current_stream_capturing()


def can_capture(block: nn.Module, tensors: list[Tensor]) -> bool:
    """`DataParallel` makes its replicas anew for each step, and a mode expects to see the model's own operators."""
    modes = torch.overrides._get_current_function_mode_stack()
    return (
        options.fuses_blocks
        and not STATE.is_capturing
        and not vars(block).get("_is_replica")
        and all(type(tensor) in PLAIN_TYPES for tensor in tensors)
        and any(map(has_kernel, tensors))
        and all(isinstance(mode, DeviceContext) for mode in modes)
        and torch._C._len_torch_dispatch_stack() == 0
    )


def capturing_forward(stock: Any) -> Any:
    @wraps(stock.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_compiling():
            cache_lists = cache_lists_in(args, kwargs)
            tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
            if can_capture(self, tensors):
                capture = CAPTURES.get(self)
                if capture is None or not capture.is_current():
                    capture = CAPTURES[self] = Capture(self)
                result = capture.run(self, args, kwargs, tensors, cache_lists) if capture.is_wanted() else NotFollowed
                if result is not NotFollowed:
                    return result
        return stock.forward(self, *args, **kwargs)

    return forward
