"""Two real models, with torch's own norms or with ours swapped in. Either version loads the other's state dict."""

import copy

import torch
import torchvision
from normshift_torch import BatchNorm, GroupNorm
from torch import Tensor, nn
from torchvision.models.resnet import Bottleneck


def fused(stock: nn.BatchNorm2d, activation: str) -> BatchNorm:
    ours = BatchNorm(stock.num_features, stock.eps, stock.momentum, activation=activation)
    ours.load_state_dict(stock.state_dict())
    return ours


class FusedBottleneck(nn.Module):
    def __init__(self, stock: Bottleneck) -> None:
        super().__init__()
        self.conv1, self.conv2, self.conv3 = stock.conv1, stock.conv2, stock.conv3
        self.bn1, self.bn2, self.bn3 = (fused(norm, "relu") for norm in (stock.bn1, stock.bn2, stock.bn3))
        self.downsample = stock.downsample or nn.Identity()
        if stock.downsample is not None:
            stock.downsample[1] = fused(stock.downsample[1], "identity")

    def forward(self, x: Tensor) -> Tensor:
        inner = self.bn2(self.conv2(self.bn1(self.conv1(x))))
        y: Tensor = self.bn3(self.conv3(inner), residual=self.downsample(x))
        return y


def resnet50_pair() -> tuple[nn.Module, nn.Module]:
    stock = torchvision.models.resnet50(zero_init_residual=True)
    ours = copy.deepcopy(stock)
    ours.bn1, ours.relu = fused(ours.bn1, "relu"), nn.Identity()
    for layer in (ours.layer1, ours.layer2, ours.layer3, ours.layer4):
        for index, block in enumerate(layer):
            layer[index] = FusedBottleneck(block)
    return stock, ours


def norm_and_silu(channels: int, ours: bool) -> list[nn.Module]:
    if ours:
        return [GroupNorm(32, channels, eps=1e-6, activation="silu"), nn.Identity()]
    return [nn.GroupNorm(32, channels, eps=1e-6), nn.SiLU()]


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, ours: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *norm_and_silu(inputs, ours),
            nn.Conv2d(inputs, outputs, 3, padding=1),
            *norm_and_silu(outputs, ours),
            nn.Conv2d(outputs, outputs, 3, padding=1),
        )
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.skip(x) + self.body(x)
        return y


class Attention(nn.Module):
    def __init__(self, channels: int, ours: bool) -> None:
        super().__init__()
        self.norm = (GroupNorm if ours else nn.GroupNorm)(32, channels, eps=1e-6)
        self.project_in = nn.Linear(channels, 3 * channels)
        self.project_out = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project_in(self.norm(x).flatten(2).mT).unsqueeze(1).chunk(3, dim=-1)
        attended: Tensor = self.project_out(nn.functional.scaled_dot_product_attention(query, key, value).squeeze(1))
        return x + attended.mT.reshape(x.shape)


def vae_decoder(ours: bool) -> nn.Module:
    """The shape of Stable Diffusion's: four latent channels in, and an image eight times as wide out."""
    layers = [
        nn.Conv2d(4, 512, 3, padding=1),
        ResidualBlock(512, 512, ours),
        Attention(512, ours),
        ResidualBlock(512, 512, ours),
    ]
    for inputs, outputs in ((512, 512), (512, 512), (512, 256), (256, 128)):
        layers += [ResidualBlock(width, outputs, ours) for width in (inputs, outputs, outputs)]
        if outputs > 128:
            layers += [nn.Upsample(scale_factor=2), nn.Conv2d(outputs, outputs, 3, padding=1)]
    return nn.Sequential(*layers, *norm_and_silu(128, ours), nn.Conv2d(128, 3, 3, padding=1))


def vae_decoder_pair() -> tuple[nn.Module, nn.Module]:
    stock, ours = vae_decoder(False), vae_decoder(True)
    for module in stock.modules():
        if isinstance(module, nn.GroupNorm):
            torch.nn.init.normal_(module.weight, 1, 0.2)
            torch.nn.init.normal_(module.bias, 0, 0.2)
    ours.load_state_dict(stock.state_dict())
    return stock, ours
