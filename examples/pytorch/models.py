"""Public models with random weights, and inputs for them. Needs torchvision, timm and diffusers."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

NAMES = ("sd_vae", "sd15_unet", "hunyuan_vae", "wan_vae", "resnet50", "efficientnet_b0", "mobilenetv3_large_100")
FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


class Workload(NamedTuple):
    model: nn.Module
    inputs: list[Tensor]
    trains: bool  # Classifiers are timed in training, and the others in inference.


def classifier(name: str, small: bool) -> Workload:
    import timm
    import torchvision

    model = torchvision.models.resnet50() if name == "resnet50" else timm.create_model(name)
    return Workload(model, [torch.randn(8, 3, 64, 64) if small else torch.randn(128, 3, 224, 224)], True)


def generator(name: str, small: bool) -> Workload:
    import diffusers

    side = 16 if small else 64
    if name == "sd15_unet":
        model = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
        inputs = [torch.randn(2, 4, side, side), torch.full((2,), 500.0), torch.randn(2, 77, 768)]
    elif name == "hunyuan_vae":
        model, inputs = (
            diffusers.AutoencoderKLHunyuanVideo().decoder,
            [torch.randn(1, 16, 2 if small else 5, side // 2, side // 2)],
        )
    elif name == "wan_vae":
        model, inputs = (
            diffusers.AutoencoderKLWan().decoder,
            [torch.randn((1, 16, 2, 8, 8) if small else (1, 16, 4, 60, 104))],
        )
    else:
        blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
        model = diffusers.AutoencoderKL(**blocks, block_out_channels=(128, 256, 512, 512), layers_per_block=2).decoder
        inputs = [torch.randn(1, 4, side, side)]
    return Workload(model.eval(), inputs, False)


def build(name: str, device: str, small: bool = False) -> Workload:
    """In float32 and channels-last. `small` shrinks the inputs, and not the model. Any name of timm's will do too."""
    with torch.device(device):
        workload = (generator if "vae" in name or "unet" in name else classifier)(name, small)
    for tensor in (*workload.model.parameters(), workload.inputs[0]):
        if tensor.dim() in FORMATS:
            tensor.data = torch.empty_like(tensor.data, memory_format=FORMATS[tensor.dim()]).copy_(tensor.data)
    return workload
