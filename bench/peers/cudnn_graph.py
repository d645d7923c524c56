"""Batch norm training through cuDNN's graph API, which needs the wheel nvidia-cudnn-frontend."""

import contextlib
from collections.abc import Callable
from functools import cache
from typing import Any

import cudnn
import torch
from torch import Tensor
from torch.nn import functional

from .turns import off_gpu
from .workload import Workload

Buffers = dict[str, Tensor]
MOST_PLANS = 16  # Each takes cuDNN about a second to compile.
EPSILON = 1e-5


@cache
def handle() -> int:
    created: int = cudnn.create_handle()
    cudnn.set_stream(created, torch.cuda.current_stream().cuda_stream)
    return created


class Graph:
    """A cuDNN graph whose tensors are named as in each set of buffers."""

    def __init__(self, job: Workload, sets: list[Buffers]) -> None:
        self.job, self.sets = job, sets
        real = cudnn.data_type.FLOAT
        self.ops = cudnn.pygraph(intermediate_data_type=real, compute_data_type=real, handle=handle())
        self.names: dict[Any, str] = {}

    def read(self, *names: str) -> list[Any]:
        tensors = [self.ops.tensor_like(self.sets[0][name]) for name in names]
        self.names.update(zip(tensors, names, strict=True))
        return tensors

    def write(self, **tensors: Any) -> None:
        for name, tensor in tensors.items():
            like = self.sets[0][name]
            tensor.set_output(True).set_data_type(like.dtype).set_dim(like.shape).set_stride(like.stride())
            self.names[tensor] = name

    def plans(self) -> list[Callable[[int], None]]:
        """A call on a set of buffers, for each plan that cuDNN can build."""
        try:
            self.ops.validate()
            self.ops.build_operation_graph()
            self.ops.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        except cudnn.cudnnGraphNotSupportedError:
            return []
        calls = []
        for plan in range(min(self.ops.get_execution_plan_count(), MOST_PLANS)):
            with contextlib.suppress(cudnn.cudnnGraphNotSupportedError):
                calls.append(self.build(plan))
        return calls

    def build(self, plan: int) -> Callable[[int], None]:
        self.ops.build_plan_at_index(plan)
        workspace = torch.empty(self.ops.get_workspace_size_plan_at_index(plan), device="cuda", dtype=torch.uint8)
        bound = [{tensor: buffers[name] for tensor, name in self.names.items()} for buffers in self.sets]
        return lambda index: self.ops.execute_plan_at_index(bound[index], workspace, plan, handle())

    def best_time(self, output: str, wanted: Tensor) -> float | None:
        with off_gpu():
            calls = self.plans()
        times = []
        for call in calls:
            self.sets[0][output].zero_()
            times.append(self.job.microseconds(call))
            if not (self.sets[0][output] - wanted).norm() <= 0.02 * wanted.norm():
                raise RuntimeError(f"cuDNN's {output} differs from torch's for {self.job.row}")
        return min(times, default=None)


def make_buffers(job: Workload) -> Buffers:
    """cuDNN takes four axes, so all the pixels make one column."""

    def tensor() -> Tensor:
        samples, channels, pixels = (x := job.x().flatten(2)).shape
        strides = (channels * pixels, 1, channels, channels) if job.y_is_last else (channels * pixels, pixels, 1, 1)
        return x.as_strided((samples, channels, pixels, 1), strides)

    vectors = ("gamma", "beta", "mean", "rstd", "running_mean", "running_var", "dgamma", "dbeta")
    buffers = {name: torch.rand(1, job.channels, 1, 1, device="cuda") for name in vectors}
    buffers |= {name: tensor() for name in ("x", "y", "dy", "dx")}
    buffers |= {"epsilon": torch.full((1, 1, 1, 1), EPSILON), "momentum": torch.full((1, 1, 1, 1), 0.1)}
    if job.has_residual:
        buffers |= {"residual": tensor(), "dresidual": tensor(), "zero": tensor().zero_(), "mask": tensor() > 0}
    return buffers


def forward_graph(job: Workload, sets: list[Buffers]) -> Graph:
    graph = Graph(job, sets)
    inputs = graph.read("x", "gamma", "beta", "running_mean", "running_var", "epsilon", "momentum")
    y, mean, rstd, running_mean, running_var = graph.ops.batchnorm(*inputs)
    if job.has_residual:
        y = graph.ops.add(y, *graph.read("residual"))
    if job.activation == "relu":
        y = graph.ops.relu(y)
    if job.has_residual:
        graph.write(mask=graph.ops.cmp_gt(y, *graph.read("zero")))
    graph.write(y=y, mean=mean, rstd=rstd, running_mean=running_mean, running_var=running_var)
    return graph


def backward_graph(job: Workload, sets: list[Buffers]) -> Graph:
    graph = Graph(job, sets)
    dz, x, gamma, mean, rstd = graph.read("dy", "x", "gamma", "mean", "rstd")
    if job.has_residual:
        dz = graph.ops.mul(dz, *graph.read("mask"))
        graph.write(dresidual=dz)
    elif job.activation == "relu":
        z = graph.ops.batchnorm_inference(x, mean, rstd, gamma, *graph.read("beta"))
        dz = graph.ops.relu_backward(dz, z).set_data_type(job.dtype)
    dx, dgamma, dbeta = graph.ops.batchnorm_backward(dz, x, gamma, mean, rstd)
    graph.write(dx=dx, dgamma=dgamma, dbeta=dbeta)
    return graph


def time_passes(job: Workload) -> dict[str, float]:
    """Only the passes that cuDNN has a plan for."""
    activations = ("relu",) if job.has_residual else ("relu", "identity")
    is_plain = job.op == "batch_norm" and job.layout.startswith("channels") and job.dtype != torch.float64
    if not is_plain or job.activation not in activations:
        return {}
    sets = [make_buffers(job) for _ in range(job.sets)]
    first = sets[0]
    x = first["x"].float().detach().requires_grad_()
    y = functional.batch_norm(x, None, None, first["gamma"].flatten(), first["beta"].flatten(), True, eps=EPSILON)
    y = y + first["residual"] if job.has_residual else y
    y = y.relu() if job.activation == "relu" else y
    (dx,) = torch.autograd.grad(y, x, first["dy"].float())

    # Backward reads the statistics and the mask that forward leaves.
    forward = forward_graph(job, sets).best_time("y", y.detach())
    if forward is None:
        return {}
    backward = backward_graph(job, sets).best_time("dx", dx)
    return {"forward": forward} if backward is None else {"forward": forward, "backward": backward}
