"""Step times of both models, channels-last in bfloat16, with torch's norms and with ours, in three modes."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from models import resnet50_pair, vae_decoder_pair
from torch import nn

Step = Callable[[], None]


def training_step(model: nn.Module, forward: Any) -> Step:
    """A batch of 128 images of 224x224, under autocast, with SGD."""
    model.to(device="cuda", memory_format=torch.channels_last)  # type: ignore[call-overload]
    images = torch.randn(128, 3, 224, 224, device="cuda").contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (128,), device="cuda")
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step() -> None:
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.cross_entropy(forward(images), labels)
        torch.autograd.backward(loss)
        optimiser.step()

    return step


def decoding_step(model: nn.Module, forward: Any) -> Step:
    """One image of 512x512."""
    model.to(device="cuda", dtype=torch.bfloat16, memory_format=torch.channels_last)  # type: ignore[call-overload]
    latent = torch.randn(1, 4, 64, 64, device="cuda", dtype=torch.bfloat16).contiguous(
        memory_format=torch.channels_last
    )

    def step() -> None:
        with torch.no_grad():
            forward(latent)

    return step


def graphed(step: Step) -> Step:
    """The whole eager step as one CUDA graph, which leaves only the GPU's time."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph.replay


def milliseconds(step: Step) -> float:
    """The median of five runs of five steps, after one to warm up."""
    runs = []
    for _ in range(6):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(5):
            step()
        torch.cuda.synchronize()
        runs.append((time.perf_counter() - start) * 200)
    return statistics.median(runs[1:])


def main() -> None:
    models = {"resnet50": (resnet50_pair, training_step), "vae": (vae_decoder_pair, decoding_step)}
    norms, modes = ["torch", "normshift"], ["eager", "compiled", "graphed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=models, default=list(models))
    parser.add_argument("--norms", nargs="+", choices=norms, default=norms)
    parser.add_argument("--modes", nargs="+", choices=modes, default=modes)
    options = parser.parse_args()

    for name in options.models:
        make_pair, make_step = models[name]
        pair = make_pair()
        for norm in options.norms:
            model = pair[norms.index(norm)]
            for mode in options.modes:
                step = make_step(model, torch.compile(model) if mode == "compiled" else model)
                time_taken = milliseconds(graphed(step) if mode == "graphed" else step)
                print(f"{name:9}{norm:10}{mode:9}{time_taken:7.2f} ms", flush=True)


if __name__ == "__main__":
    main()
