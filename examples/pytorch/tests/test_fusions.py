"""The work around a norm, in the modules and functions, against torch's own operators."""

import pickle

import pytest
import torch
from comparing import FORMATS, outermost_operators, sample
from normshift_torch import BatchNorm, GroupNorm, functional
from normshift_torch.operators import NormCall, fused_norm
from torch.nn import functional as F
from torch.testing import assert_close

CLIP = (2, 16, 3, 4, 6)


def assert_same(ours, stock, *inputs):
    """The outputs, and the gradients from a random one for each."""
    found = []
    for function in (ours, stock):
        outputs = function(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        generator = torch.Generator().manual_seed(1)
        arriving = [torch.randn(y.shape, generator=generator).to(y) for y in outputs]
        found.append((outputs, torch.autograd.grad(outputs, inputs, arriving)))
    assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("skip_shape", [(3, 16, 6, 8), (3, 16, 1, 1), (1, 16, 1, 1), (8,)])
@pytest.mark.parametrize("returned", [slice(0, 1), slice(1, 2), slice(0, 2)])
def test_skip_and_sum(device, memory_format, skip_shape, returned):
    def ours(x, skip, bias):
        return functional.group_norm(x, 4, activation="silu", skip=skip, input_bias=bias, return_sum=True)[returned]

    def stock(x, skip, bias):
        total = x + skip + bias[..., None, None]
        return (F.silu(F.group_norm(total, 4)), total)[returned]

    assert_same(
        ours, stock, sample(device, memory_format), sample(device, shape=skip_shape), sample(device, shape=(1, 16))
    )


def test_a_skip_alone_may_need_a_gradient(device):
    x, norm = sample(device).detach(), GroupNorm(4, 16).to(device)
    assert_same(lambda skip: norm(x, skip=skip), lambda skip: F.group_norm(x + skip, 4), sample(device))


def test_a_skip_of_another_type_is_left_to_torch(any_device):
    x, skip = sample(any_device), sample(any_device, dtype=torch.float64)
    assert_close(functional.group_norm(x, 4, skip=skip, return_sum=True), (F.group_norm(x + skip, 4), x + skip))


@pytest.mark.parametrize("mode", ["zeros", "replicate", "reflect"])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last_3d])
@pytest.mark.parametrize("after", [False, True])
def test_padding(device, mode, memory_format, after):
    pad, norm = (1, 2, 1, 1, 2, 0), BatchNorm(16, activation="relu").to(device)

    def ours(x, r):
        return norm(x, r, residual_after_activation=after, pad=pad, padding_mode=mode)

    def stock(x, r):
        z = F.batch_norm(x, None, None, training=True)
        return F.pad(z.relu() + r if after else (z + r).relu(), pad, "constant" if mode == "zeros" else mode)

    inputs = [sample(device, memory_format, shape=CLIP) for _ in range(2)]
    assert_same(ours, stock, *inputs)
    with torch.no_grad():
        assert_close(ours(*inputs), stock(*inputs), atol=1e-4, rtol=1e-4)
        assert ours(*inputs).is_contiguous(memory_format=memory_format)
        assert not any("pad" in name for name in outermost_operators(ours, *inputs))


def by_frame(x, weight, bias):
    return F.group_norm(x.transpose(1, 2).flatten(0, 1), 4, weight, bias).unflatten(0, (2, -1)).transpose(1, 2)


def by_pixel(x, weight, bias):
    return F.layer_norm(x.movedim(1, -1), (16,), weight, bias).movedim(-1, 1)


def rms(x, weight, bias):
    return (F.rms_norm(x.movedim(1, -1), (16,), weight, 1e-5) + bias).movedim(-1, 1)


def unit_vectors(x, weight, bias):
    return F.normalize(x, dim=1, eps=4.0) * 4 * weight.view(16, 1, 1, 1) + bias.view(16, 1, 1, 1)


SETTINGS = [
    (by_frame, 4, {"sample_axes": 1}),
    (by_pixel, 1, {"sample_axes": 3}),
    (rms, 1, {"sample_axes": 3, "subtract_mean": False}),
    (unit_vectors, 1, {"sample_axes": 3, "subtract_mean": False, "epsilon_mode": "least_length", "eps": 4.0}),
]


@pytest.mark.parametrize(("stock", "groups", "settings"), SETTINGS)
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last_3d])
def test_kinds_of_statistics(device, stock, groups, settings, memory_format):
    inputs = sample(device, memory_format, shape=CLIP), sample(device, shape=16), sample(device, shape=16)
    assert_same(lambda x, *affine: functional.group_norm(x, groups, *affine, **settings), stock, *inputs)


@pytest.mark.parametrize(("stock", "groups", "settings"), SETTINGS)
def test_a_module_keeps_its_kind_of_statistics(any_device, stock, groups, settings):
    norm, x = (
        pickle.loads(pickle.dumps(GroupNorm(groups, 16, **settings))).to(any_device),
        sample(any_device, shape=CLIP),
    )
    assert_close(norm(x), stock(x, norm.weight, norm.bias))
    assert "sample_axes" in repr(norm)


def test_each_frame_has_its_own_modulation(device):
    def stock(x, scale):
        return by_frame(x, None, None) * (1 + scale.view(2, 3, 16, 1, 1).transpose(1, 2))

    inputs = sample(device, shape=CLIP), sample(device, shape=(6, 16))
    assert_same(lambda x, scale: functional.group_norm(x, 4, sample_axes=1, scale=scale), stock, *inputs)


@pytest.mark.parametrize("activation", ["identity", "relu"])
@pytest.mark.parametrize("used", [slice(1, 2), slice(0, 2)])
def test_a_fork_takes_the_second_gradient(device, activation, used):
    norm = BatchNorm(16, activation=activation).to(device)

    def ours(x, r):
        y = norm(x, r)
        second = functional.fork(y)
        assert second.grad_fn is y.grad_fn and functional.fork(y).grad_fn is not y.grad_fn
        return (y, second)[used]

    assert_same(ours, lambda x, r: (norm(x, r),) * (used.stop - used.start), sample(device), sample(device))


def test_a_fork_refuses_a_change_in_place(device):
    y = GroupNorm(4, 16).to(device)(sample(device))
    second = functional.fork(y)
    with pytest.raises(RuntimeError, match="is a view"):
        second.mul_(2)
    y.mul_(2)
    with pytest.raises(RuntimeError, match="is a view"):
        second.sum()


def test_second_derivatives(device):
    def fused(x, skip, bias):
        y, total = functional.group_norm(x, 2, skip=skip, input_bias=bias, return_sum=True, sample_axes=1, pad=(1, 0))
        return y, functional.fork(y).sin(), total.sin()

    shapes = ((1, 4, 2, 3), (1, 4, 2, 3), (2, 4))
    assert torch.autograd.gradgradcheck(fused, [sample(device, dtype=torch.float64, shape=each) for each in shapes])


def test_opcheck(device):
    call = NormCall(sample(device), skip=sample(device), groups=4, return_sum=True, sample_axes=1, pad=[1, 2])
    assert set(torch.library.opcheck(fused_norm, (*call, True)).values()) == {"SUCCESS"}


def test_mistakes_are_named(device):
    x = sample(device)
    with pytest.raises(ValueError, match=r"sample_axes \(3\)"):
        functional.group_norm(x, 4, sample_axes=3)
    with pytest.raises(ValueError, match="padding_mode"):
        functional.group_norm(x, 4, pad=(1, 1), padding_mode="circular")
    for norm in (BatchNorm(16).to(device), functional.instance_norm):
        with pytest.raises(ValueError, match="only group norm takes"):
            norm(x, subtract_mean=False)
