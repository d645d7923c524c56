"""Runs random programs eagerly and through the rewrite, and compares all that a caller can see.

Without a GPU the kernels are stand-ins. A difference counts unless stock torch.compile has it too. With the back end
"convert" the program is a converted block, and a difference counts unless our norms have it when they run one by one.
"""

import argparse
import multiprocessing
import random
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple
from unittest import mock

import torch
from normshift_torch import compiler, convert, fusion_report, options
from normshift_torch.compiler import pointwise
from normshift_torch.report import COMPILED
from random_programs import Layers, draw_program
from stand_in_kernels import cpu_kernels
from torch.utils._python_dispatch import TorchDispatchMode


class Outcome(NamedTuple):
    norms: int  # That were replaced.
    has_fusion: bool
    stock_differs: bool
    fault: str  # Empty if there is none.


class SafeGroupNormBackward(TorchDispatchMode):
    """PyTorch 2.11 crashes on the CPU if a channels-last x needs no gradient."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is not torch.ops.aten.native_group_norm_backward.default:
            return operator(*args, **kwargs or {})
        gradients = operator(*args[:-1], [True, *args[-1][1:]])
        return gradients[0] if args[-1][0] else None, *gradients[1:]


def make_inputs(program, device, dtype):
    def laid_out(layout):
        if layout == "crop":
            return torch.randn(*program.shape[:3], program.shape[3] + 2).to(device, dtype)[..., 1:-1]
        last = torch.channels_last if layout == "last" else torch.contiguous_format
        return torch.randn(program.shape).to(device, dtype, memory_format=last)

    x, r = map(laid_out, program.layouts[1:])
    e = torch.randn(*program.shape[:2], 1, 1).to(device, dtype)
    leaves = [each.requires_grad_(wanted) for each, wanted in zip((x, r, e), program.needs_gradient, strict=False)]
    # A leaf that needs a gradient cannot be written.
    x, r, e = (each.clone() if each.requires_grad else each for each in leaves)
    return leaves, [x, x if program.layouts[2] == "same" else r, e]


def compile_graph(backend, rewrites, module, inputs):
    if rewrites and backend == "inductor":
        return compiler.backend(module, inputs)
    if rewrites:
        COMPILED.add(compiler.rewrite(module), ())
    return torch._dynamo.lookup_backend(backend)(module, inputs)


class Block(torch.nn.Module):
    def __init__(self, layers, function):
        super().__init__()
        self.layers, self.function = layers, function

    def forward(self, *inputs):
        return self.function(self.layers, *inputs)


def as_block(function, fuses):
    def run(layers, *inputs):
        with mock.patch.object(options, "fuses_blocks", fuses):
            return convert(Block(layers, function))(*inputs)

    return run


def observe(program, device, backend, rewrites):
    """A name for each thing that the caller sees. Tensors are to be close, and all else equal."""
    torch.manual_seed(0)
    torch.compiler.reset()
    dtype = torch.float32 if program.has_autocast or device == "cuda" else torch.float64
    last = torch.channels_last if program.layouts[0] == "last" else torch.contiguous_format
    model = Layers().to(device, dtype, memory_format=last).requires_grad_(program.needs_gradient[3])
    model = convert(model) if program.is_converted else model
    leaves, inputs = make_inputs(program, device, dtype)
    function = program.function()
    if backend == "convert":
        function = as_block(function, rewrites)
    elif backend is not None:
        function = torch.compile(
            function, backend=partial(compile_graph, backend, rewrites), dynamic=program.is_dynamic
        )
    with torch.set_grad_enabled(program.grad_mode), torch.autocast(device, torch.bfloat16, program.has_autocast):
        outputs = function(model, *inputs)

    seen = {f"state {name}": value.clone() for name, value in model.state_dict().items()}
    tensors = [*inputs, *outputs]
    memory = [each.untyped_storage().data_ptr() for each in tensors]
    for index, each in enumerate(tensors):
        name = f"input {index}" if index < len(inputs) else f"output {index - len(inputs)}"
        seen[name] = each.detach().clone()
        seen[f"{name} type"] = (each.dtype, each.shape, each.requires_grad)
        seen[f"{name} strides"] = [stride for stride, size in zip(each.stride(), each.shape, strict=True) if size > 1]
        first = memory.index(memory[index])
        seen[f"{name} aliasing"] = (first, each.storage_offset() - tensors[first].storage_offset())

    generator = torch.Generator().manual_seed(1)
    terms = [(each * torch.randn(each.shape, generator=generator).to(device)).sum() for each in outputs]
    if any(term.requires_grad for term in terms):
        with SafeGroupNormBackward() if device == "cpu" and backend != "inductor" else nullcontext():
            sum(terms).backward()
    seen |= {f"{name} after backward": value.clone() for name, value in model.named_buffers()}
    if ".data.add_" in program.source:  # Autograd cannot see that write, so its gradients may be those of nothing.
        return seen
    named = [*zip("xre", leaves, strict=True), *model.named_parameters()]
    return seen | {f"gradient of {name}": leaf.grad for name, leaf in named}


def attempt(program, device, backend=None, rewrites=False):
    try:
        return observe(program, device, backend, rewrites)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {str(error)[:600]}"}


def differences(got, wanted, tolerance):
    if "error" in got:
        return got
    # A gradient that cancels to nothing is left with the rounding of the others.
    norms = [float(value.norm()) for name, value in wanted.items() if name.startswith("gradient") and value is not None]
    floor = max([1, *norms])
    found = {}
    for name, value in wanted.items():
        own = got.get(name)
        if isinstance(value, torch.Tensor) and isinstance(own, torch.Tensor) and own.shape == value.shape:
            own, value = own.double().nan_to_num(), value.double().nan_to_num()
            scale = floor if name.startswith("gradient") else max(1, float(value.norm()))
            if not float((own - value).norm()) <= tolerance * scale:
                found[name] = f"off by {float((own - value).norm()):.3g} in {scale:.3g}"
        elif type(own) is not type(value) or isinstance(own, torch.Tensor) or own != value:
            found[name] = f"{own} and not {value}"
    return found


def check(seed, device, backend):
    draw, wanted = random.Random(seed), {"error": ""}
    while "error" in wanted:
        program = draw_program(draw)
        if backend == "convert":  # A block has stock's strides, where a converted norm on its own keeps its input's.
            program = program._replace(is_converted=False)
        wanted = attempt(program, device)
    tolerance = 0.08 if program.has_autocast else 1e-3 if device == "cuda" else 1e-8

    def differences_under(backend, rewrites=False):
        return differences(attempt(program, device, backend, rewrites), wanted, tolerance)

    fusion_report(clear=True)
    with mock.patch.object(pointwise, "LEAST_ELEMENTS", 0):
        own = differences_under(backend, rewrites=True)
    # aot_eager is ten times as quick, but takes strides as its kernels give them, where Inductor keeps the traced ones.
    if backend == "aot_eager" and own and all(name.endswith("strides") for name in own):
        backend, own = "inductor", differences_under("inductor", rewrites=True)
    stock_differs = False
    for stock in dict.fromkeys((backend, "convert" if backend == "convert" else "inductor")):
        of_stock = differences_under(stock) if own else {}
        own = {name: text for name, text in own.items() if not {name, "error"} & of_stock.keys()}
        stock_differs |= bool(of_stock)
    fault = f"seed {seed}: {own}\n{program._replace(source='')}\n{program.source}" if own else ""
    replaced = [report for report in fusion_report() if report.left is None]
    return Outcome(len(replaced), any(report.fused for report in replaced), stock_differs, fault)


def check_alone(seed, device, backend):
    with warnings.catch_warnings(), cpu_kernels() if device == "cpu" else nullcontext():
        warnings.simplefilter("ignore")
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return check(seed, device, backend)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=int)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--backend", choices=("aot_eager", "inductor", "convert"), default="inductor")
    parser.add_argument("--workers", type=int, default=multiprocessing.cpu_count())
    given = parser.parse_args()
    run = partial(check_alone, device="cuda" if torch.cuda.is_available() else "cpu", backend=given.backend)
    tally = Counter()
    with ProcessPoolExecutor(given.workers, multiprocessing.get_context("spawn")) as pool:
        for outcome in pool.map(run, range(given.first_seed, given.first_seed + given.programs)):
            tally.update(programs=1, **{name: bool(value) for name, value in outcome._asdict().items()})
            if outcome.fault or tally["programs"] % 50 == 0:
                print(outcome.fault or dict(tally), flush=True)
    print(dict(tally))
    raise SystemExit(tally["fault"] > 0)


if __name__ == "__main__":
    main()
