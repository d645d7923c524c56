"""The graph rewrite. Most cases skip Inductor's code generation, which takes long and has no part in the matching."""

import copy
from unittest import mock

import pytest
import torch
from comparing import FORMATS, MODULES, assert_same_step, randomised, sample
from normshift_torch import convert, fusion_report
from rewriting import Layers, check, inputs_for
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torchvision.models.resnet import Bottleneck


def add_in_place(m, x, r, e):
    out = m.batch(x)
    out += m.other(m.conv(r))
    return F.relu(out, inplace=True)


def bias_in_place(m, x, r, e):
    h = m.conv(x)
    h += e
    return m.group(h).relu_()


@pytest.mark.parametrize(
    ("body", "fused"),
    [
        (lambda m, x, r, e: m.group(x), [""]),
        (lambda m, x, r, e: torch.relu(r + m.batch(x)), ["residual relu"]),
        (lambda m, x, r, e: m.instance(x).relu().add(r), ["relu residual"]),
        (lambda m, x, r, e: F.silu(m.group(e + x)), ["input_bias silu"]),
        (lambda m, x, r, e: F.silu(m.group(m.conv(x) + e)), ["input_bias silu convolution bias"]),
        (lambda m, x, r, e: F.mish(m.group(x) * (1 + e) + e.cos()), ["scale shift mish"]),
        (lambda m, x, r, e: (e[0] + 1) * m.group(x), ["scale"]),
        (lambda m, x, r, e: F.silu(torch.addcmul(e[:1], m.group(x), e + 1)), ["scale and shift silu"]),
        (lambda m, x, r, e: checkpoint(lambda x: F.gelu(m.group(x)), x, use_reentrant=False), ["gelu"]),
        (add_in_place, ["residual relu", ""]),
        (bias_in_place, ["input_bias relu convolution bias"]),
    ],
)
@pytest.mark.parametrize("memory_format", FORMATS)
def test_what_is_fused(device, body, fused, memory_format):
    assert check(body, device, memory_format) == fused


@pytest.mark.parametrize("name", list(MODULES)[1:])
def test_each_activation(device, name):
    assert check(lambda m, x, r, e: MODULES[name](m.batch(x)), device) == [name]


def test_a_converted_model_is_fused_further(device):
    assert check(lambda m, x, r, e: F.silu(m.group(m.conv(x))), device, prepare=convert) == ["silu convolution bias"]
    assert check(add_in_place, device, prepare=convert) == ["residual relu", ""]


def used_twice(m, x, r, e):
    z = m.group(x)
    return z.relu() * z


def overwrites_the_residual(m, x, r, e):
    total = r.cos()
    view = total[:]
    total += m.group(x)
    return total * view


def changes_its_input(m, x, r, e):
    h = x.detach().cos()
    z = F.group_norm(h, 4)
    h.mul_(h)
    return z.relu() + r * h


def reads_the_update(m, x, r, e):
    z = m.batch(x)
    return (m.batch.running_mean.view(16, 1, 1) * r + z).relu()


def stops_gradients(m, x, r, e):
    z = m.group(x)
    with torch.no_grad():
        y = z.relu()
    return y * r


@pytest.mark.parametrize(
    "body",
    [
        used_twice,
        overwrites_the_residual,
        changes_its_input,
        reads_the_update,
        stops_gradients,
        lambda m, x, r, e: torch.add(m.batch(x), r, alpha=2),
        lambda m, x, r, e: m.batch(x) + r.double(),
        lambda m, x, r, e: m.batch(x + e) + e,
        lambda m, x, r, e: m.group(x) * (2 + e),
        lambda m, x, r, e: m.group(x + r[0, 0, 0]),
        lambda m, x, r, e: F.hardtanh(m.group(x), 0, 5),
    ],
)
def test_what_must_not_be_fused(device, body):
    assert check(body, device) == [""]


def writes_through_a_view(m, x, r, e):
    y = m.group(m.conv(x))
    y.view(3, -1)[:, :100].zero_()
    return y


@pytest.mark.parametrize(
    "body",
    [
        writes_through_a_view,
        lambda m, x, r, e: m.conv(m.group(m.conv(x))).view(3, -1),
        lambda m, x, r, e: m.conv(m.group(m.conv(x))).as_strided((50,), (7,)),
        lambda m, x, r, e: checkpoint(lambda y: y.view(-1).sin(), m.group(m.conv(x)), use_reentrant=False),
    ],
)
def test_the_program_sees_the_strides_that_it_was_traced_with(device, body):
    assert check(body, device) == ["convolution bias"]


def test_an_output_keeps_its_strides(device):
    model, inputs = Layers(lambda m, x, r, e: m.conv(m.group(m.conv(x)))).to(device), inputs_for(device)
    assert torch.compile(model, backend="normshift")(*inputs).stride() == model(*inputs).stride()


def test_the_report_says_what_was_left():
    model = nn.Sequential(nn.Identity(), nn.Sequential(nn.GroupNorm(4, 16), nn.ReLU()))
    x = sample("cpu")
    with mock.patch("torch._inductor.compile", lambda module, *_: module):
        assert_close(torch.compile(lambda x: model(x), backend="normshift")(x), model(x))
    (report,) = fusion_report()
    assert report.module.endswith("1.0") and "no kernel" in report.left
    assert str(fusion_report(clear=True)).endswith("0 norms replaced, 1 left") and not fusion_report()


def mixed(m, x, r, e):
    return m.instance(add_in_place(m, F.silu(m.group(m.conv(x) + e)), r, e))


def test_through_inductor_with_dynamic_shapes(device):
    stock = randomised(Layers(mixed)).to(device)
    ours = copy.deepcopy(stock)
    compiled = torch.compile(ours, backend="normshift", dynamic=True, fullgraph=True)
    for batch, side in ((3, 6), (5, 9), (2, 7)):
        assert_same_step(ours, stock, inputs_for(device, batch=batch, side=side), compiled, 2e-3)
    assert [report.fused for report in fusion_report()] == [
        ("input_bias", "silu", "convolution bias"),
        ("residual", "relu"),
        (),
        (),
    ]


def test_through_inductor_in_evaluation_under_autocast(device):
    model, inputs = randomised(Layers(mixed)).to(device).eval(), inputs_for(device, torch.channels_last)
    with torch.no_grad(), torch.autocast(device, torch.bfloat16):
        assert_close(torch.compile(model, backend="normshift")(*inputs), model(*inputs), atol=0.1, rtol=0.05)


def test_with_cuda_graphs(gpu):
    stock = randomised(Bottleneck(16, 4)).to(gpu)
    ours = copy.deepcopy(stock)
    compiled = torch.compile(ours, backend="normshift", mode="reduce-overhead")
    torch._dynamo.utils.counters.clear()
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        assert_same_step(ours, stock, [sample(gpu)], compiled, 2e-3)
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == 0
    assert torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False).roots
