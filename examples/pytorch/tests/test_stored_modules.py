"""What release 0.1 stored and named. release_0_1.pt was saved by that release, and must never be saved again."""

from pathlib import Path

import pytest
import torch
from comparing import sample
from normshift_torch import BatchNorm, GroupNorm, Shift, SyncBatchNorm, operators
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close


def test_its_pickled_modules_and_state_dict(device):
    stored = torch.load(Path(__file__).with_name("release_0_1.pt"), weights_only=False)
    norms = GroupNorm(1, 2, activation="silu"), BatchNorm(2, activation="relu"), SyncBatchNorm(2, activation="silu")
    fresh = nn.Sequential(*norms, Shift(2, pattern="temporal"))
    fresh.load_state_dict(stored["state"])

    x = sample(device, shape=(3, 2, 4))
    weight, bias, mean, variance = (x.new_tensor(values) for values in ([2, 3], [0.5] * 2, [0.25] * 2, [4] * 2))
    y = F.silu(F.group_norm(x, 1, weight, bias))
    y = F.silu(F.batch_norm(F.batch_norm(y, mean, variance, weight, bias).relu(), mean, variance, weight, bias))
    wanted = torch.stack((F.pad(y[:, 0], (-1, 1)), F.pad(y[:, 1], (1, -1))), 1)
    for model in (stored["model"], fresh):
        assert_close(model.to(device).eval()(x), wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("groups", [0, 4])
@pytest.mark.parametrize("built", [True, False])
def test_its_operators(device, groups, built, request):
    if not built:
        operators.BUILT.remove((torch.float32, "silu"))
        request.addfinalizer(lambda: operators.BUILT.add((torch.float32, "silu")))
    x, residual, dy, weight = sample(device), sample(device), sample(device), sample(device, shape=16)
    running = [None, None] if groups else [x.new_zeros(16), x.new_ones(16)]
    y, mean, rstd, updated = torch.ops.normshift.norm(
        x, weight, None, residual, *running, groups, False, 0.1, 1e-5, "silu"
    )
    with torch.no_grad():
        got = torch.ops.normshift.norm_backward(dy, x, weight, None, residual, mean, rstd, groups, False, "silu")

    assert groups or not running[0].any()
    wanted = F.silu(
        (F.group_norm(x, groups, weight) if groups else F.batch_norm(x, *running, weight, None, True)) + residual
    )
    dx, dweight, dresidual = torch.autograd.grad(wanted, (x, weight, residual), dy)
    assert_close((y, *got), (wanted, dx, dweight, x.new_empty(0), dresidual), atol=1e-4, rtol=1e-4)
    assert_close(updated, x.new_empty(0) if groups else torch.stack(running))
    assert mean.shape == rstd.shape == ((3, 4) if groups else (16,))
