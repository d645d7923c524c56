"""What several tests do to compare our modules with torch's."""

import copy

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile
from torch.testing import assert_close

FORMATS = [torch.contiguous_format, torch.channels_last]
MODULES = {
    "identity": nn.Identity(),
    "relu": nn.ReLU(),
    "leaky_relu": nn.LeakyReLU(0.2),
    "relu6": nn.ReLU6(),
    "silu": nn.SiLU(),
    "gelu": nn.GELU(),
    "gelu_tanh": nn.GELU("tanh"),
    "hardswish": nn.Hardswish(),
    "mish": nn.Mish(),
}


def sample(device, memory_format=torch.contiguous_format, dtype=torch.float32, shape=(3, 16, 6, 8)):
    return torch.randn(shape, device=device, dtype=dtype).contiguous(memory_format=memory_format).requires_grad_()


def randomised(model):
    """Norms start at 1 and 0, which would hide a parameter that was left out."""
    for module in model.modules():
        if "Norm" in type(module).__name__:
            for name, parameter in module.named_parameters(recurse=False):
                nn.init.normal_(parameter, 1 if name == "weight" else 0, 0.2)
    return model


def step(model, inputs, forward=None):
    """The output, every gradient and the state after one step, from the same dy each time."""
    y = (model if forward is None else forward)(*inputs)
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    leaves = [t for t in (*inputs, *model.parameters()) if t.requires_grad]
    gradients = torch.autograd.grad(y, leaves, dy, allow_unused=True, materialize_grads=True)
    return y, gradients, copy.deepcopy(model.state_dict())


def assert_same_step(ours, stock, inputs, forward=None, tolerance=1e-4):
    assert_close(step(ours, inputs, forward), step(stock, inputs), atol=tolerance, rtol=tolerance)


def outermost_operators(function, *arguments):
    """The names of the operators that a call makes, without those that they make in turn."""
    with profile(activities=[ProfilerActivity.CPU]) as trace:
        function(*arguments)
    operators = [event for event in trace.events() if "::" in event.name]
    return [event.name for event in operators if event.cpu_parent is None or "::" not in event.cpu_parent.name]
