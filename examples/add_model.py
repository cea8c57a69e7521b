"""Register a network of your own. It can then be trained, saved, loaded and asked for depth like the rest."""

import argparse
from pathlib import Path

import torch
from torch import nn

import monodepth_zoo as zoo
from monodepth_zoo.data.rendered import Shot
from monodepth_zoo.training.loop import train
from monodepth_zoo.training.recipe import load_recipe


class SmallNet(zoo.DepthModel):
    spec = zoo.ModelSpec(input_size=(96, 320), focal_px=186)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, width, 8, stride=8), nn.ReLU(), nn.Conv2d(width, 1, 7, padding=3)
        )

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        log_depth = nn.functional.interpolate(self.layers(images), images.shape[-2:], mode="bilinear")
        return {"depth": 10 * log_depth.float().exp()}


@zoo.register_model
def small_net(width: int = 32) -> SmallNet:
    return SmallNet(width)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="two steps, to see it run")
steps = 2 if parser.parse_args().small else 300
changes = [
    "model=small-net",
    "start=random",
    f"steps={steps}",
    "crops=[{size=[96, 320]}]",
    'data=[{dataset="rendered"}]',
]
train(load_recipe("fine-tune", changes), Path("runs/small-net"))
print(zoo.create_model("local-dir:runs/small-net").predict(Shot(99).image()).save("depth/small-net.jpg"))
