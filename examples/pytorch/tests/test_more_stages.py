"""Upsampled inputs, no norm, the plane mean and a shift, against the same in torch's own operators."""

import pytest
import torch
from comparing import FORMATS, outermost_operators, sample
from normshift_torch import functional
from normshift_torch.operators import NormCall, fused_norm
from torch.nn import functional as F
from torch.testing import assert_close


def assert_same(ours, stock, *inputs, is_one_call=True):
    """Without gradients, and then with them."""
    with torch.no_grad():
        assert_close(ours(*inputs), stock(*inputs), atol=1e-4, rtol=1e-4)
        assert not is_one_call or outermost_operators(ours, *inputs)[0].startswith("normshift::fused_norm")
    found = []
    for form in (ours, stock):
        outputs = form(*inputs)
        loss = sum(y.sin().sum() for y in (outputs if isinstance(outputs, tuple) else [outputs]))
        found.append(torch.autograd.grad(loss, inputs))
    assert_close(*found, atol=1e-3, rtol=1e-3)


def test_the_operators_have_the_fields_of_a_call():
    assert tuple(argument.name for argument in fused_norm._schema.arguments[:-1]) == NormCall._fields


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("factor", [2, 3])
def test_upsampled_inputs(device, memory_format, factor):
    def ours(x, a, b):
        names = ("skip", "scale_map")
        return functional.group_norm(x, 4, skip=a, scale_map=b, upsample=(factor, 2), upsampled=names)

    def stock(x, *small):
        a, b = (F.interpolate(each, x.shape[2:]) for each in small)
        return F.group_norm(x + a, 4) * b

    small = [sample(device, memory_format, shape=(3, 16, 6 // factor, 4)) for _ in range(2)]
    assert_same(ours, stock, sample(device, memory_format), *small, is_one_call=factor == 2)


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("upsample", [None, (2, 4)])
def test_no_norm(device, memory_format, upsample):
    def ours(x, bias):
        return functional.without_norm(
            x, input_bias=bias, upsample=upsample, pad=(1, 2), activation="silu", channels_last=True
        )

    def stock(x, bias):
        return F.pad(F.silu(F.interpolate(x + bias[..., None, None], scale_factor=upsample or 1)), (1, 2))

    inputs = sample(device, memory_format), sample(device, shape=(1, 16))
    assert_same(ours, stock, *inputs)
    assert ours(*inputs).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("norm", ["group", "training", "inference"])
def test_the_plane_mean_and_a_shift(device, memory_format, norm):
    running = [torch.rand(16, device=device) + 0.5 for _ in range(2)] if norm == "inference" else [None, None]

    def run(library, x, weight, **fused):
        if norm == "group":
            return library.group_norm(x, 4, weight, **fused)
        return library.batch_norm(x, *running, weight, None, norm == "training", **fused)

    def squeezed(*inputs):
        y = F.silu(run(F, *inputs))
        return y, y.mean((2, 3), keepdim=True)

    inputs = sample(device, memory_format), sample(device, shape=(16,))
    assert_same(lambda *each: run(functional, *each, activation="silu", return_mean=True), squeezed, *inputs)
    assert_same(
        lambda *each: run(functional, *each, activation="silu", then_shift=("shiftnet", 3)),
        lambda *each: functional.shift(F.silu(run(F, *each))),
        *inputs,
    )


def test_an_input_of_the_wrong_size_is_not_upsampled_in_silence(device):
    x = sample(device).detach()
    with pytest.raises(RuntimeError):
        functional.group_norm(x, 4, residual=x[:, :, ::2], upsample=(2, 2), upsampled=("residual",))
    with pytest.raises(ValueError, match="upsampled"):
        functional.group_norm(x, 4, upsample=(2, 2), upsampled=("weight",))


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize(
    "names", ["input_bias", "scale", "shift weight", "input_bias scale shift weight bias x2", "input_bias skip"]
)
def test_rows_that_all_pixels_share(device, memory_format, names):
    x, names = sample(device, memory_format), names.split()
    channels = 32 if "x2" in names else 16
    shapes = {"x2": x.shape, "skip": x.shape, "weight": [channels], "bias": [channels]}
    more = [torch.randn(*shapes.get(name, [1, channels]), device=device, requires_grad=True) for name in names]

    def ours(x, *more):
        return functional.group_norm(x, 1, sample_axes=2, activation="silu", **dict(zip(names, more, strict=True)))

    def stock(x, *more):
        given = {name: each.movedim(1, -1) if each.dim() == 4 else each for name, each in zip(names, more, strict=True)}
        u = torch.cat([x.movedim(1, -1), *[given.get("x2")] * ("x2" in given)], -1)
        u = u + given.get("skip", 0) + given.get("input_bias", 0)
        z = F.layer_norm(u, [channels], given.get("weight"), given.get("bias"))
        return F.silu(z * (1 + given.get("scale", 0)) + given.get("shift", 0)).movedim(-1, 1)

    assert_same(ours, stock, x, *more, is_one_call=False)
    assert_same(torch.compile(ours, backend="aot_eager"), stock, x, *more, is_one_call=False)
    assert_same(lambda *each: ours(x.detach(), *each), lambda *each: stock(x.detach(), *each), *more, is_one_call=False)
