import torch
from models import resnet50_pair, vae_decoder_pair
from torch import nn


def losses(model, device):
    generator = torch.Generator().manual_seed(1)
    prototypes = torch.randn(10, 3, 64, 64, generator=generator)
    model.to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    history = []
    for _ in range(50):
        labels = torch.randint(10, (32,), generator=generator)
        images = prototypes[labels] + torch.randn(32, 3, 64, 64, generator=generator)
        loss = nn.functional.cross_entropy(
            model(images.to(device, memory_format=torch.channels_last)), labels.to(device)
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        history.append(loss.item())
    return torch.tensor(history)


def test_resnet50_follows_the_stock_loss(device):
    stock, ours = (losses(model, device) for model in resnet50_pair())
    gap = (ours / stock - 1).abs().max()
    print(f"loss {stock[0]:.3f} to {stock[-1]:.3f}; ours is within {gap:.1e} of it")
    assert stock[-1] < stock[0] / 2
    assert gap < 0.01


def test_vae_decoder_gives_the_same_image(device):
    latent = torch.randn(1, 4, 32, 32, device=device).contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        stock, ours = (model.to(device, memory_format=torch.channels_last)(latent) for model in vae_decoder_pair())
    gap = (ours - stock).norm() / stock.norm()
    print(f"the images differ by {gap:.1e}")
    assert gap < 1e-4
