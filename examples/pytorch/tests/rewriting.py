"""Runs a few layers through the graph rewrite, without Inductor's code generation, and compares with torch."""

import copy

import torch
from comparing import randomised, sample, step
from normshift_torch.compiler import rewrite
from torch import nn
from torch.testing import assert_close


class Layers(nn.Module):
    """Runs `body(self, x, r, e)`, where r has the shape of x and e is [N, C, 1, 1]."""

    def __init__(self, body):
        super().__init__()
        self.group, self.batch, self.other = nn.GroupNorm(4, 16), nn.BatchNorm2d(16), nn.BatchNorm2d(16)
        self.instance, self.conv = nn.InstanceNorm2d(16, affine=True), nn.Conv2d(16, 16, 3, padding=1)
        self.body = body

    def forward(self, x, r, e):
        return self.body(self, x, r, e)


def inputs_for(device, memory_format=torch.contiguous_format, batch=3, side=6):
    shape = (batch, 16, side, 8)
    return [
        sample(device, memory_format, shape=shape),
        sample(device, memory_format, shape=shape),
        sample(device, shape=(batch, 16, 1, 1)),
    ]


def check(body, device, memory_format=torch.contiguous_format, prepare=lambda model: model):
    """Returns what was fused into each norm."""
    reports = []

    def backend(module, inputs):
        reports.extend(rewrite(module))
        return torch._dynamo.lookup_backend("aot_eager")(module, inputs)

    stock = randomised(Layers(body)).to(device, memory_format=memory_format)
    ours, inputs = prepare(copy.deepcopy(stock)), inputs_for(device, memory_format)
    got, wanted = step(ours, inputs, torch.compile(ours, backend=backend, fullgraph=True)), step(stock, inputs)
    assert_close(got, wanted, atol=1e-3, rtol=1e-3)
    return [report.left or " ".join(report.fused) for report in reports]
