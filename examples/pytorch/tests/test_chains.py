"""Joins, maps, caches and conversions as keywords, against torch's own operators."""

import pytest
import torch
from comparing import FORMATS, outermost_operators, sample
from normshift_torch import BatchNorm, functional
from normshift_torch.operators import FP8_LIMITS, NormCall, operator_for
from test_fusions import CLIP, assert_same
from torch.nn import functional as F
from torch.testing import assert_close

CLIP_FORMATS = [torch.contiguous_format, torch.channels_last_3d]


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("returned", [slice(0, 1), slice(0, 2)])
@pytest.mark.parametrize("mode", ["zeros", "reflect"])
def test_a_group_may_straddle_a_join(device, memory_format, returned, mode):
    def ours(x, x2, weight):
        fused = {"x2": x2, "return_sum": returned.stop == 2, "pad": (1, 0, 0, 2), "padding_mode": mode}
        return functional.group_norm(x, 3, weight, activation="silu", **fused)

    def stock(x, x2, weight):
        both = torch.cat([x, x2], 1)
        y = F.silu(F.group_norm(both, 3, weight))
        return (F.pad(y, (1, 0, 0, 2), "constant" if mode == "zeros" else mode), both)[returned]

    x2 = sample(device, memory_format, shape=(3, 20, 6, 8))
    assert_same(ours, stock, sample(device, memory_format), x2, sample(device, shape=36))


def test_the_second_part_alone_may_need_a_gradient(device):
    x = sample(device).detach()
    assert_same(
        lambda x2: functional.instance_norm(x, x2=x2), lambda x2: F.instance_norm(torch.cat([x, x2], 1)), sample(device)
    )


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("shape", [(3, 16, 6, 8), (3, 16, 1, 1), (1, 1, 6, 8), (8,)])
@pytest.mark.parametrize("plus_one", [False, True])
def test_maps(device, memory_format, shape, plus_one):
    norm = BatchNorm(16, activation="relu").to(device)

    def ours(x, r, scale, shift):
        return norm(x, r, scale_map=scale, shift_map=shift, scale_map_plus_one=plus_one)

    def stock(x, r, scale, shift):
        return (F.batch_norm(x, None, None, training=True) * (scale + plus_one) + shift + r).relu()

    assert_same(
        ours, stock, *(sample(device, memory_format) for _ in "xr"), *(sample(device, shape=shape) for _ in "ab")
    )


@pytest.mark.parametrize("memory_format", CLIP_FORMATS)
@pytest.mark.parametrize("mode", ["zeros", "replicate"])
@pytest.mark.parametrize("has_gradient", [False, True])
def test_chunks_with_a_cache_give_the_whole_clip(device, memory_format, mode, has_gradient):
    clip = sample(device, memory_format, shape=(2, 16, 6, 4, 6)).requires_grad_(has_gradient)
    settings = {"sample_axes": 1, "activation": "silu", "pad": (1, 1, 1, 1, 2, 0), "padding_mode": mode}
    whole, cache, first = functional.group_norm(clip, 4, **settings), None, 0
    for chunk in clip.split((1, 1, 4), 2):
        y, cache = functional.group_norm(chunk, 4, cache=cache, return_cache=2, **settings)
        assert_close(y, whole[:, :, first : first + chunk.shape[2] + 2])
        first += chunk.shape[2]
    assert_close(cache, whole[:, :, -2:, 1:-1, 1:-1])
    names = outermost_operators(lambda: functional.group_norm(clip, 4, cache=cache, return_cache=2, **settings))
    assert any("cat" in name for name in names) == has_gradient


@pytest.mark.parametrize("dtype", FP8_LIMITS)
@pytest.mark.parametrize("memory_format", FORMATS)
@torch.no_grad()
def test_fp8_saturates_and_keeps_a_maximum(device, dtype, memory_format):
    x, limit = sample(device, memory_format), FP8_LIMITS[dtype]
    amax, scale = torch.zeros((), device=device), torch.tensor(limit, device=device)
    y = functional.group_norm(x, 4, skip=x, out_dtype=dtype, out_scale=scale, amax=amax, pad=(1, 1))
    exact = F.pad(F.group_norm(2 * x, 4), (1, 1))
    assert y.dtype == dtype and y.is_contiguous(memory_format=memory_format)
    assert_close(y.float(), (exact * limit).clamp(-limit, limit), rtol=torch.finfo(dtype).eps / 2, atol=limit * 1e-5)
    assert_close(amax, exact.abs().max())


@pytest.mark.parametrize(("given", "wanted"), [(torch.float32, torch.bfloat16), (torch.float16, torch.float32)])
def test_y_of_another_type_has_a_gradient(device, given, wanted):
    x = sample(device, dtype=given)
    ours, stock = functional.group_norm(x, 4, out_dtype=wanted), F.group_norm(x.float(), 4).to(wanted)
    assert_close(ours, stock)
    dy = torch.randn_like(ours)
    assert_close(*(torch.autograd.grad(y, x, dy) for y in (ours, stock)), atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("mode", ["zeros", "replicate", "reflect"])
def test_second_derivatives(device, mode):
    def fused(x, x2, scale, residual):
        fields = {"scale_map": scale, "shift_map": scale, "residual": residual, "pad": (2, 1), "padding_mode": mode}
        return functional.group_norm(x, 2, x2=x2, return_sum=True, **fields)

    shapes = ((1, 1, 3), (1, 3, 3), (1, 4, 3), (1, 4, 3))
    assert torch.autograd.gradgradcheck(fused, [sample(device, dtype=torch.float64, shape=each) for each in shapes])


def test_opcheck(device):
    x, x2, scale = sample(device, shape=CLIP), sample(device, shape=CLIP), sample(device, shape=6)
    trained = NormCall(x, x2=x2, scale_map=scale, groups=4, return_sum=True, out_dtype=torch.float16)
    cached = NormCall(x.detach(), cache=x2.detach(), groups=4, pad=[0, 0, 0, 0, 3, 0], return_cache=2)
    scaled = NormCall(x.detach(), amax=torch.zeros(1, device=device), groups=4, out_dtype=torch.float16)
    for call in (trained, cached, scaled):
        assert set(torch.library.opcheck(operator_for(call), (*call, True)).values()) == {"SUCCESS"}


def test_mistakes_are_named(device):
    x = sample(device, shape=CLIP).detach()
    with pytest.raises(ValueError, match="need an out_dtype"):
        functional.group_norm(x, 4, out_scale=2)
    with pytest.raises(ValueError, match="only group norm takes"):
        BatchNorm(32).to(device)(x, x2=x)
    with pytest.raises((ValueError, RuntimeError), match="frames"):
        functional.group_norm(x, 4, cache=x, pad=(0, 0, 0, 0, 2, 0))
