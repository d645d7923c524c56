"""Decodes with a diffusers VAE before and after `convert`, and prints time, memory and the largest difference.

decode_with_vae.py stabilityai/sd-vae-ft-mse --size 1024 1024
decode_with_vae.py Wan-AI/Wan2.1-T2V-1.3B-Diffusers --subfolder vae --size 17 480 832
"""

import argparse
import time
from typing import Any

import diffusers
import normshift_torch
import torch
from torch import Tensor
from torch.nn import functional as F


def encoded_picture(vae: Any, size: list[int]) -> Tensor:
    """The latent of smooth patches of colour, which gives the decoder activations of a real picture's size."""
    patches = torch.rand(1, 3, *(1 + side // 32 for side in size), device=vae.device) * 2 - 1
    picture = F.interpolate(patches, size, mode="bilinear" if len(size) == 2 else "trilinear")
    encoded = vae.encode(picture.to(vae.dtype))[0]
    return encoded if isinstance(encoded, Tensor) else encoded.mode()


def timed_decode(vae: Any, latent: Tensor) -> tuple[Tensor, float]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    picture = vae.decode(latent).sample
    torch.cuda.synchronize()
    return picture, time.perf_counter() - start


def measure(label: str, vae: Any, latent: Tensor) -> Tensor:
    picture, first = timed_decode(vae, latent)
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    later = min(timed_decode(vae, latent)[1] for _ in range(3))
    peak = torch.cuda.max_memory_allocated() - held
    print(f"{label:9} {later * 1e3:8.1f} ms  {peak / 1e6:7.0f} MB  first call {first:.1f} s")
    return picture.float()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", help="a model on the Hugging Face hub, or a folder")
    parser.add_argument("--subfolder", help="vae, where the name is a whole pipeline's")
    parser.add_argument("--size", type=int, nargs="+", default=[512, 512], help="[frames] height width")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    given = parser.parse_args()

    vae = diffusers.AutoModel.from_pretrained(
        given.name, subfolder=given.subfolder, torch_dtype=getattr(torch, given.dtype)
    ).cuda()
    latent = encoded_picture(vae, given.size)
    stock = measure("stock", vae, latent)
    converted = measure("converted", normshift_torch.convert(vae), latent)
    print(f"largest difference {(converted - stock).abs().max():.2g}, in values up to {stock.abs().max():.2g}")
    print(normshift_torch.fusion_report())


if __name__ == "__main__":
    main()
