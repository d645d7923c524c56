"""Public models, converted and compiled, against the same model in float64."""

import copy
import sys
from pathlib import Path

import pytest
import torch
from comparing import randomised
from normshift_torch import convert, fusion_report

sys.path.insert(0, str(Path(__file__).parents[1]))

import models


def results(model, inputs, forward=None):
    """The output, and then all the gradients and all the buffers, each as one vector."""
    y = (model if forward is None else forward)(*inputs)
    y = y if isinstance(y, torch.Tensor) else y.sample
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    gradients = torch.autograd.grad(y, list(model.parameters()), dy, allow_unused=True, materialize_grads=True)
    buffers = [y.new_ones(1), *(buffer for buffer in model.buffers() if buffer.is_floating_point())]
    return [torch.cat([t.detach().flatten() for t in group]) for group in ([y], gradients, buffers)]


@pytest.mark.parametrize("form", ["converted", "compiled"])
@pytest.mark.parametrize("name", models.NAMES)
def test_outputs_and_gradients_are_as_accurate_as_stock(gpu, name, form):
    if "vae" in name or "unet" in name:
        pytest.importorskip("diffusers")
    stock, inputs, _ = models.build(name, gpu, small=True)
    randomised(stock)
    ours = copy.deepcopy(stock)
    exact = results(torch.nn.Module.double(copy.deepcopy(stock)), [t.double() for t in inputs])
    errors = lambda got: [float((a - b).norm() / b.norm()) for a, b in zip(got, exact, strict=True)]  # noqa: E731

    usual = errors(results(stock, inputs))
    forward = convert(ours) if form == "converted" else torch.compile(ours, backend="normshift")
    found = errors(results(ours, inputs, forward))
    print(f"{name} {form}: errors of output, gradients and buffers {found}, and of stock {usual}")
    # In a deep ReLU network a rounding error flips gates, so stock's own gradients are off by percents.
    assert all(error < max(3 * own, 1e-4) for error, own in zip(found, usual, strict=True))
    # A transformer's layer norms are over the last axis, which torch does well.
    assert fusion_report() and not any(norm.left and norm.kind != "layer_norm" for norm in fusion_report())


def losses(model, device):
    generator = torch.Generator().manual_seed(1)
    prototypes = torch.randn(10, 3, 64, 64, generator=generator)
    model.to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    history = []
    for _ in range(50):
        labels = torch.randint(10, (32,), generator=generator)
        images = prototypes[labels] + torch.randn(32, 3, 64, 64, generator=generator)
        loss = torch.nn.functional.cross_entropy(
            model(images.to(device, memory_format=torch.channels_last)), labels.to(device)
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        history.append(loss.item())
    return torch.tensor(history)


def test_resnet50_follows_the_stock_loss(gpu):
    model = pytest.importorskip("torchvision").models.resnet50(zero_init_residual=True)
    ours, stock = losses(convert(copy.deepcopy(model)), gpu), losses(model, gpu)
    assert stock[-1] < stock[0] / 2
    assert (ours / stock - 1).abs().max() < 0.01
