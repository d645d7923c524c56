"""Turns the output of examples/pytorch/time_models.py into a Markdown table, and optionally a chart."""

import argparse
import csv
from pathlib import Path

from chart import paired_bars

TITLES = {
    "sd_vae": "Stable Diffusion VAE decoder",
    "sd15_unet": "Stable Diffusion 1.5 UNet",
    "hunyuan_vae": "HunyuanVideo VAE decoder",
    "wan_vae": "Wan VAE decoder",
    "resnet50": "ResNet-50 training",
    "efficientnet_b0": "EfficientNet-B0 training",
    "mobilenetv3_large_100": "MobileNetV3-Large training",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    parser.add_argument("--title", default="H100")
    options = parser.parse_args()

    with options.results.open(newline="", encoding="utf-8-sig") as file:
        rows = {row["model"]: row for row in csv.DictReader(file)}
    gains = {}
    print("| Model | Eager | `torch.compile` |\n|---|---|---|")
    for model in (model for model in TITLES | rows if model in rows):
        eager, compiled = (
            [float(rows[model][f"{mode}_{norms}_ms"]) for norms in ("torch", "normshift")]
            for mode in ("eager", "compiled")
        )
        name = TITLES.get(model, model)
        print(f"| {name} | {eager[0]} / {eager[1]} | {compiled[0]} / {compiled[1]} |")
        gains[name] = (eager[0] / eager[1], compiled[0] / compiled[1])
    if options.chart:
        title = f"{options.title}: speed-up of a whole step with normshift, where 1 is stock PyTorch"
        options.chart.write_text(paired_bars(title, ("eager", "torch.compile"), gains), encoding="utf-8")


if __name__ == "__main__":
    main()
