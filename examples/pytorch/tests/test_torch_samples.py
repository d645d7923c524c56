"""The samples with which torch tests its own norms, from the installed package."""

import copy

import pytest
import torch
from comparing import assert_same_step
from normshift_torch import convert, functional
from torch import nn
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db

FUNCTIONS = {
    f"nn.functional.{name}": getattr(functional, name) for name in ("group_norm", "batch_norm", "instance_norm")
}
CLASSES = [getattr(nn, f"{kind}Norm{rank}d") for kind in ("Batch", "Instance") for rank in (1, 2, 3)] + [nn.GroupNorm]
OPERATORS = [info for info in op_db if info.name in FUNCTIONS and not info.variant_test_name]
MODULES = [info for info in module_db if info.module_cls in CLASSES]


def outcome(function, sample, dtype):
    """The result, the gradients and the running statistics, from copies of the sample in this type."""
    copied = sample.transform(
        lambda t: t.detach().to(dtype, copy=True).requires_grad_(t.requires_grad) if isinstance(t, torch.Tensor) else t
    )
    tensors = [t for t in (copied.input, *copied.args, *copied.kwargs.values()) if isinstance(t, torch.Tensor)]
    y = function(copied.input, *copied.args, **copied.kwargs)
    if y.numel() == 0:
        return y.shape
    dy = torch.arange(y.numel(), device=y.device).remainder(7).sub(3).view(y.shape).to(dtype)
    return y, torch.autograd.grad(y, [t for t in tensors if t.requires_grad], dy), tensors


@pytest.mark.parametrize("info", OPERATORS, ids=lambda info: info.name)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-8), (torch.float32, 1e-3), (torch.float16, 2e-2)])
@pytest.mark.parametrize("dense", [True, False])
def test_operator_samples(device, info, dtype, tolerance, dense):
    samples = list(info.reference_inputs(device, dtype, requires_grad=True))
    assert len(samples) > 5
    for sample in samples:
        sample = sample if dense else sample.noncontiguous()
        ours, exact = outcome(FUNCTIONS[info.name], sample, dtype), outcome(info.op, sample, torch.float64)
        assert_close(
            ours,
            exact,
            atol=tolerance,
            rtol=tolerance,
            equal_nan=True,
            check_dtype=False,
            msg=lambda text, sample=sample: f"{sample}\n{text}",
        )


@pytest.mark.parametrize("info", MODULES, ids=lambda info: info.name)
@pytest.mark.parametrize("training", [True, False])
def test_module_samples(device, info, training):
    samples = info.module_inputs_func(info, device=device, dtype=torch.float64, requires_grad=True, training=training)
    assert samples
    for sample in samples:
        arguments, (x,) = sample.constructor_input, sample.forward_input.args
        stock = info.module_cls(*arguments.args, **arguments.kwargs).to(device, torch.float64).train(training)
        ours = convert(copy.deepcopy(stock))
        assert type(ours) is not type(stock)
        if x.numel() == 0:
            assert ours(x).shape == stock(x).shape
        else:
            assert_same_step(ours, stock, [x], tolerance=1e-8)
