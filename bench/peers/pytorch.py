"""Each workload as a PyTorch user would write it."""

from collections.abc import Callable
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor
from torch.nn import functional

from .workload import Workload

Function = Callable[..., Tensor]
ACTIVATIONS: dict[str, Function] = {
    "identity": lambda z: z,
    "gelu_tanh": lambda z: functional.gelu(z, approximate="tanh"),
}
BATCH_NORMS = ("batch_norm", "batch_norm_inference", "batch_norm_dy2")
OPS = (*BATCH_NORMS, "group_norm", "group_norm_skip", "group_norm_frame", "group_norm_pixel", "rms_norm_pixel", "shift")


def make_shift(job: Workload) -> tuple[Function, list[Tensor]]:
    """Eager runs a depthwise convolution whose kernels each have a single 1. Inductor gets indices, which it fuses."""
    channels, size, dilation = job.channels, int(job.row["kernel_size"]), int(job.row["dilation"])

    def tap_of(channel: Tensor) -> Tensor:
        return torch.where(channel < channels - channels % size**2, channel % size**2, size // 2 * (size + 1))

    taps = tap_of(torch.arange(channels, device="cuda"))
    kernels = functional.one_hot(taps, size**2).to(job.dtype).view(channels, 1, size, size)

    def shift(x: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return functional.conv2d(x, kernels, padding=size // 2 * dilation, dilation=dilation, groups=channels)
        c, h, w = torch.meshgrid(*(torch.arange(each, device="cuda") for each in x.shape[1:]), indexing="ij")
        h, w = h + (tap_of(c) // size - size // 2) * dilation, w + (tap_of(c) % size - size // 2) * dilation
        row, column = h.clamp(0, x.shape[2] - 1), w.clamp(0, x.shape[3] - 1)
        return torch.where((row == h) & (column == w), x[:, c, row, column], 0)

    return shift, []


def make_norm(job: Workload) -> tuple[Function, list[Tensor]]:
    dtype = torch.float32 if job.op in BATCH_NORMS and job.dtype != torch.float64 else job.dtype
    gamma, beta, mean, variance = (torch.rand(job.channels, device="cuda", dtype=dtype) for _ in range(4))
    groups = int(job.row["groups"] or 0)

    def by_groups(x: Tensor) -> Tensor:
        return functional.group_norm(x, groups, gamma, beta)

    def by_frame(x: Tensor) -> Tensor:
        frames = x.transpose(1, 2)
        return by_groups(frames.flatten(0, 1)).reshape(frames.shape).transpose(1, 2)

    def by_pixel(x: Tensor) -> Tensor:
        rows = x.movedim(1, -1)
        if job.op == "rms_norm_pixel":
            return functional.rms_norm(rows, [job.channels], gamma).movedim(-1, 1)
        return functional.layer_norm(rows, [job.channels], gamma, beta).movedim(-1, 1)

    def by_batch(x: Tensor) -> Tensor:
        return functional.batch_norm(x.squeeze(2), mean, variance, gamma, beta, job.trains).view_as(x)

    norms = {"group_norm_frame": by_frame, "group_norm_pixel": by_pixel, "rms_norm_pixel": by_pixel}
    parameters = [gamma] if job.op == "rms_norm_pixel" else [gamma, beta]
    return norms.get(job.op, by_batch if job.op in BATCH_NORMS else by_groups), [p.requires_grad_() for p in parameters]


def make_layer(job: Workload) -> tuple[Callable[..., tuple[Tensor, ...]], list[Tensor]]:
    """Returns a function of x and of the skip or the residual, with one result for each dy, and its parameters."""
    operator, parameters = make_shift(job) if job.op == "shift" else make_norm(job)
    activation: Function = ACTIVATIONS.get(job.activation) or getattr(functional, job.activation)
    bias = torch.randn(job.channels, *(1 for _ in job.sizes[2:]), device="cuda", dtype=job.dtype)
    # In eager PyTorch these return the other layout, which is the caller's to restore. Inductor is always told the
    # layout, or its backward would start with a copy of dy.
    sets_layout = job.is_mixed or job.op.endswith(("_frame", "_pixel"))

    def layer(x: Tensor, second: Tensor | None = None) -> tuple[Tensor, ...]:
        if job.op == "group_norm_skip" and second is not None:
            total = x + second + bias
            return activation(operator(total)), total
        y = activation(operator(x) if second is None else operator(x) + second)
        if sets_layout or torch.compiler.is_compiling():
            y = y.movedim(1, -1).contiguous().movedim(-1, 1) if job.y_is_last else y.contiguous()
        if job.layout.startswith("padded"):
            y = functional.pad(y, [1] * 2 * (y.dim() - 2))
        return (y, y) if job.op == "batch_norm_dy2" else (y,)

    return layer, parameters


def time_passes(job: Workload, compiled: bool) -> dict[str, float]:
    torch._functorch.config.donated_buffer = False  # Backward runs many times on one forward.
    # With cuDNN on, a misaligned pointer ends in a CUDA error, so there PyTorch gets its own kernels.
    torch.backends.cudnn.enabled = not job.layout.startswith("strided")
    eager, parameters = make_layer(job)
    layer = torch.compile(eager, dynamic=False) if compiled else eager
    has_second = job.has_residual or job.op == "group_norm_skip"
    inputs = [[job.x(), job.dense(job.y_is_last)] if has_second else [job.x()] for _ in range(job.sets)]
    with torch.set_grad_enabled(job.trains):
        inputs = [[tensor.requires_grad_(job.trains) for tensor in one] for one in inputs]
        times = {"forward": job.microseconds(lambda index: layer(*inputs[index]))}
        if compiled:
            job.check("y", layer(*inputs[0])[0], eager(*inputs[0])[0])
    if job.trains:
        outputs = [layer(*one) for one in inputs]
        gradients = [[job.dy() for _ in one] for one in outputs]

        def backward(index: int) -> Any:
            leaves = [*inputs[index], *parameters]
            return torch.autograd.grad(outputs[index], leaves, gradients[index], retain_graph=True)

        times["backward"] = job.microseconds(backward)
        if compiled:
            job.check("dx", backward(0)[0], torch.autograd.grad(eager(*inputs[0]), inputs[0][0], gradients[0])[0])
    return times
