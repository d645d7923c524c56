"""What public models do between two convolutions, in torch's own operators, at the sizes of their layers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from normshift_torch.functional import shift
from torch import Tensor
from torch.nn import functional

FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
Outputs = tuple[Tensor, ...]


def causal(y: Tensor, cache: Tensor, mode: str | None) -> Outputs:
    """The next convolution's input, and the cache of the next chunk."""
    frames = torch.cat((cache, y), dim=2)
    return frames if mode is None else functional.pad(frames, (1, 1, 1, 1, 0, 0), mode=mode), y[:, :, -2:].clone()


def wan(x: Tensor, row: Tensor, row2: Tensor, cache: Tensor) -> Outputs:
    unit_vectors = functional.normalize(x + row, dim=1)
    return causal(functional.silu(unit_vectors * x.shape[1] ** 0.5 * row2), cache, "constant")


def wan_with_skip(x: Tensor, other: Tensor, row: Tensor, row2: Tensor, cache: Tensor) -> Outputs:
    block_output = x + row + other
    y = functional.silu(functional.normalize(block_output, dim=1) * x.shape[1] ** 0.5 * row2)
    return block_output, *causal(y, cache, "constant")


def mochi(x: Tensor, row: Tensor, weight: Tensor, bias: Tensor, cache: Tensor) -> Outputs:
    z = functional.group_norm((x + row).permute(0, 2, 1, 3, 4).flatten(0, 1), 32, weight, bias)
    return causal(functional.silu(z.unflatten(0, (len(x), -1)).permute(0, 2, 1, 3, 4)), cache, "replicate")


def spatial_norm(x: Tensor, other: Tensor, other2: Tensor, weight: Tensor, bias: Tensor, cache: Tensor) -> Outputs:
    return causal(functional.silu(functional.group_norm(x, 32, weight, bias) * other + other2), cache, None)


def ltx(x: Tensor, row: Tensor, row2: Tensor) -> Outputs:
    z = (x * (x.float().pow(2).mean(1, keepdim=True) + 1e-8).rsqrt()).to(x.dtype)
    y = functional.silu(z * (1 + row) + row2)
    return (torch.cat((y[:, :, :1], y, y[:, :, -1:]), dim=2),)


def hunyuan(x: Tensor, weight: Tensor, bias: Tensor) -> Outputs:
    y = functional.silu(functional.group_norm(x, 32, weight, bias))
    return (functional.pad(y, (1, 1, 1, 1, 2, 0), mode="replicate"),)


def up_block(x: Tensor, other: Tensor, long_weight: Tensor, long_bias: Tensor) -> Outputs:
    joined = torch.cat((x, other), dim=1)
    return functional.silu(functional.group_norm(joined, 32, long_weight, long_bias)), joined


def fp8(x: Tensor, weight: Tensor, bias: Tensor) -> Outputs:
    scaled = 16 * functional.silu(functional.group_norm(x, 32, weight, bias)).float()
    return (scaled.clamp(min=-448, max=448).to(torch.float8_e4m3fn),)


def bfloat16(x: Tensor, weight: Tensor, bias: Tensor) -> Outputs:
    return (functional.silu(functional.group_norm(x, 32, weight, bias)).to(torch.bfloat16),)


def squeeze(x: Tensor) -> Outputs:
    y = functional.silu(functional.batch_norm(x, None, None, training=True))
    return y, y.mean((-2, -1), keepdim=True)


def upsampled_maps(x: Tensor, small: Tensor, small2: Tensor, weight: Tensor, bias: Tensor) -> Outputs:
    scale, offset = (functional.interpolate(each, scale_factor=(1, 2, 2)) for each in (small, small2))
    return (functional.silu(functional.group_norm(x, 32, weight, bias) * scale + offset),)


def shiftnet(x: Tensor) -> Outputs:
    return (shift(functional.relu(functional.batch_norm(x, None, None, training=True))),)


class Chain(NamedTuple):
    function: Callable[..., Outputs]
    shape: tuple[int, ...]
    backward_tensors: float = 0  # Of x's size, that a backward has to move. 0 for a chain that is not trained.
    dtype: torch.dtype = torch.bfloat16
    is_channels_last: bool = True

    def laid_out(self, tensor: Tensor) -> Tensor:
        is_last = self.is_channels_last and tensor.dim() in FORMATS
        return tensor.contiguous(memory_format=FORMATS[tensor.dim()] if is_last else torch.contiguous_format)

    def run(self, *inputs: Tensor) -> Outputs:
        return tuple(self.laid_out(output) for output in self.function(*inputs))

    def inputs(self) -> list[Tensor]:
        """The name of each parameter says which shape it has."""
        samples, channels, _, *frame = self.shape
        shapes: dict[str, Any] = {
            "row": (channels, *[1] * (len(self.shape) - 2)),
            "small": (*self.shape[:3], *(size // 2 for size in frame)),
            "cache": (samples, channels, 2, *frame),
            **dict.fromkeys(("weight", "bias"), (channels,)),
            **dict.fromkeys(("long_weight", "long_bias"), (2 * channels,)),
        }
        names = [name.rstrip("2") for name in self.function.__annotations__ if name != "return"]
        drawn = (torch.randn(shapes.get(name, self.shape), dtype=self.dtype, device="cuda") for name in names)
        return [self.laid_out(tensor).requires_grad_(self.backward_tensors > 0) for tensor in drawn]


CHAINS = [
    Chain(wan_with_skip, (1, 96, 4, 480, 832)),
    Chain(wan_with_skip, (1, 192, 4, 240, 416), is_channels_last=False),
    Chain(wan, (1, 384, 2, 120, 208)),
    Chain(mochi, (1, 256, 6, 120, 212)),
    Chain(spatial_norm, (1, 256, 8, 120, 180)),
    Chain(upsampled_maps, (1, 256, 8, 120, 180)),
    Chain(ltx, (1, 256, 25, 64, 96)),
    Chain(hunyuan, (1, 256, 9, 128, 128), 3.3),
    Chain(up_block, (16, 320, 64, 64), 8),
    Chain(up_block, (8, 640, 32, 32), 8, torch.float16, is_channels_last=False),
    Chain(fp8, (1, 512, 256, 256)),
    Chain(bfloat16, (16, 256, 64, 64), 2.5, torch.float32),
    Chain(squeeze, (128, 144, 28, 28), 3),
    Chain(shiftnet, (128, 144, 32, 32), 3, torch.float16, is_channels_last=False),
    Chain(shiftnet, (128, 288, 16, 16), 3, torch.float16),
]
