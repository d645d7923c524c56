"""The graph rewrite finds sums, padding, forks, and norms that a model spells out."""

import copy

import pytest
import torch
from comparing import FORMATS, assert_same_step, randomised, sample
from normshift_torch import fusion_report
from normshift_torch.compiler import backend, rewrite
from rewriting import Layers, check, inputs_for
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torchvision.models.resnet import Bottleneck

MISSED = "it is no norm over the channels of (N, C, ...), or its parts have other users"


def two_blocks(m, x, r, e):
    total = (r + m.conv(x)) / 1.0
    return m.conv(F.dropout(F.silu(m.group(total)), 0.5, False)) * total


def shares_a_convolution(m, x, r, e):
    h = m.conv(x).contiguous()
    return m.group(h) * h.view(3, 16, -1, 8)


def two_users(m, x, r, e):
    y = m.batch(x).relu()
    return m.other(m.conv(y)) + y


def two_convolutions(m, x, r, e):
    y = m.batch(x).relu()
    return m.conv(y) * m.conv(y).cos()


def by_frame(m, x, r, e):
    frames = x.permute(0, 2, 1, 3).flatten(0, 1)
    return F.silu(m.group(frames).unflatten(0, (3, -1)).transpose(1, 2))


def over_channels(norm):
    return lambda m, x, r, e: norm(x.permute(0, 2, 3, 1), (16,), m.group.weight, eps=1e-6).permute(0, 3, 1, 2)


def unit_vectors(m, x, r, e):
    y = F.normalize((m.conv(x) + r).float(), dim=1).to(x.dtype) * 4.0 * m.group.weight.view(16, 1, 1) + 0.0
    return F.pad(F.silu(y), [1, 1, 2, 0])


@pytest.mark.parametrize(
    ("body", "fused"),
    [
        (lambda m, x, r, e: m.group(x + r), ["skip"]),
        (lambda m, x, r, e: m.group(x + r + e), ["input_bias skip"]),
        (lambda m, x, r, e: m.group(m.conv(x) + m.conv(r)), ["skip convolution bias convolution bias"]),
        (two_blocks, ["silu skip convolution bias"]),
        (shares_a_convolution, ["convolution bias"]),
        (lambda m, x, r, e: F.pad(m.batch(x).relu(), (1, 2)), ["relu padding"]),
        (lambda m, x, r, e: F.pad(m.group(x), (1, 2, 1, 0), "reflect"), ["padding"]),
        (two_users, ["relu second gradient", "residual"]),
        (two_convolutions, ["relu second gradient"]),
        (lambda m, x, r, e: m.conv(F.pad(m.group(x), (0, 0, 0, 0))), [""]),
        (by_frame, ["silu"]),
        (over_channels(F.layer_norm), [""]),
        (over_channels(F.rms_norm), [""]),
        (unit_vectors, ["silu padding skip"]),
    ],
)
@pytest.mark.parametrize("memory_format", FORMATS)
def test_what_is_fused(device, body, fused, memory_format):
    assert check(body, device, memory_format) == fused


def uses_the_sum_first(m, x, r, e):
    total = x + r
    return total.cos() * m.group(total)


def uses_the_sum_without_the_bias(m, x, r, e):
    total = x + r
    return m.group(total + e) * total.cos()


def adds_the_sum_again(m, x, r, e):
    total = m.conv(x) + r
    return m.group(total) + total


def changes_what_it_padded(m, x, r, e):
    y = m.group(x) * r.cos()
    copied = F.pad(y, (0, 0))
    y += 1
    return m.conv(copied) * y


def returns_a_copy(m, x, r, e):
    h = m.conv(x.contiguous(memory_format=torch.channels_last)).contiguous()
    return m.group(h) * h.as_strided((8,), (1,))


@pytest.mark.parametrize(
    ("body", "fused"),
    [
        (uses_the_sum_first, [""]),
        (uses_the_sum_without_the_bias, ["input_bias"]),
        (adds_the_sum_again, ["residual"]),
        (returns_a_copy, [""]),
        (changes_what_it_padded, [""]),
        (lambda m, x, r, e: m.group(x + r.cos()), [""]),
        (lambda m, x, r, e: m.group((x + r) / 2), [""]),
        (lambda m, x, r, e: m.batch(x + r), [""]),
        (lambda m, x, r, e: F.pad(m.group(x), (1, 1), value=2), [""]),
        (lambda m, x, r, e: F.pad(m.group(x), (1, -1)), [""]),
        (lambda m, x, r, e: F.pad(m.group(x), (0, 0, 0, 0, 1, 1)), [""]),
        (lambda m, x, r, e: F.pad(m.group(x), (1, 1, 1, 1), "circular"), [""]),
        (lambda m, x, r, e: F.normalize(x, dim=1) * 3.0, [MISSED]),
        (lambda m, x, r, e: F.normalize(x, p=1) * 4.0, [MISSED]),
        (lambda m, x, r, e: F.layer_norm(x.permute(0, 2, 3, 1), (8, 16)).permute(0, 3, 1, 2), [MISSED]),
        (lambda m, x, r, e: F.layer_norm(x.permute(0, 3, 2, 1), (16,)).permute(0, 3, 1, 2), [MISSED]),
    ],
)
def test_what_must_not_be_fused(device, body, fused):
    assert check(body, device) == fused


@pytest.mark.parametrize(
    ("block", "fused"),
    [
        ("hunyuan_video.HunyuanVideoResnetBlockCausal3D", "group_norm silu padding"),
        ("wan.WanResidualBlock", "rms_norm silu padding"),
    ],
)
def test_the_blocks_of_video_vaes(device, block, fused):
    module, name = block.split(".")
    block = getattr(pytest.importorskip(f"diffusers.models.autoencoders.autoencoder_kl_{module}"), name)
    model = randomised(nn.Sequential(*(block(32, 32) for _ in range(3)))).to(device).eval()
    x, reports = sample(device, torch.channels_last_3d, shape=(1, 32, 3, 4, 4)), []
    with torch.no_grad():
        y = torch.compile(model, backend=lambda module, _: reports.extend(rewrite(module)) or module)(x)
        assert_close(y, model(x), atol=1e-3, rtol=1e-3)
    found = [" ".join((report.kind, *report.fused)) for report in reports]
    assert found[1::2] == [f"{fused} convolution bias"] * 3
    assert found[2::2] == [f"{fused} skip convolution bias"] * 2


def test_forks_through_inductor(device):
    stock = randomised(nn.Sequential(*(Bottleneck(16, 4) for _ in range(2)))).to(device)
    ours = copy.deepcopy(stock)
    assert_same_step(ours, stock, [sample(device)], torch.compile(ours, backend="normshift"), 2e-3)
    assert fusion_report()[2].fused == ("residual", "relu", "second gradient")


@pytest.mark.parametrize(
    ("body", "together"),
    [
        (lambda m, x, r, e: m.batch(x) * m.other(r), 1),
        (lambda m, x, r, e: m.batch(x) * m.other(r) * m.other(x), 0),
        # As a factor, the count would give twice the gradient in PyTorch 2.11's own back end too.
        (lambda m, x, r, e: m.batch(x) * m.other(r) + m.batch.num_batches_tracked, 0),
    ],
)
def test_batches_are_counted_in_one_call_unless_the_graph_reads_a_count(device, body, together):
    stock, calls = randomised(Layers(body)).to(device), []

    def spying_backend(module, inputs):
        compiled = backend(module, inputs)
        calls.extend(module.graph.find_nodes(op="call_function", target=torch._foreach_add_))
        return compiled

    ours = copy.deepcopy(stock)
    assert_same_step(ours, stock, inputs_for(device), torch.compile(ours, backend=spying_backend), 2e-3)
    assert len(calls) == together
