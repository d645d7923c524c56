"""Pickled modules and state dicts. Each file was saved by the release in its name, and must never be saved again."""

import copy
from pathlib import Path

import torch
from comparing import outermost_operators, sample
from normshift_torch import BatchNorm, GroupNorm, Shift, SyncBatchNorm
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close


def load(name):
    return torch.load(Path(__file__).with_name(name), weights_only=False)


def test_those_of_release_0_1(device):
    stored = load("release_0_1.pt")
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


def test_those_of_release_0_2(device):
    stored = load("release_0_2.pt")
    model, x = stored["model"].to(device), stored["x"].to(device)
    assert_close(model(x).cpu(), stored["y"], atol=1e-4, rtol=1e-4)
    assert not any(name.endswith("_norm") for name in outermost_operators(model, x) if name.startswith("aten"))

    state = copy.deepcopy(stored["state"])
    for tensor in model.state_dict().values():
        tensor.zero_()
    model.load_state_dict(state)
    assert_close(model(x).cpu(), stored["y"], atol=1e-4, rtol=1e-4)


def test_the_arguments_of_a_program_exported_by_0_2_keep_their_places(device):
    x, weight = torch.randn(2, 4, 3, device=device), torch.randn(4, device=device)
    settings = (2, False, 0.0, 1e-5, "silu", 0.01, False, False, 0, True, False, [1, 0], "zeros", True, 0, False)
    y = torch.ops.normshift.fused_norm(x, weight, *[None] * 8, *settings)[0]
    torch.testing.assert_close(y, torch.nn.ZeroPad1d((1, 0))(torch.nn.SiLU()(torch.group_norm(x, 2, weight))))
