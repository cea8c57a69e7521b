"""Train the IFT from scratch by the paper's self-supervision, on rendered drives."""

import argparse
from pathlib import Path

from monodepth_zoo.training.loop import train
from monodepth_zoo.training.recipe import load_recipe

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="two tiny steps, to see it run")
changes = [
    # Known poses stand in for the pose network, so the model learns metres.
    'data=[{dataset="rendered", split="0-199", neighbours=[-1, 1], poses=true}]',
    *(["steps=2", "crops=[{size=[32, 64]}]"] if parser.parse_args().small else ["steps=2000"]),
]
train(load_recipe("ift-kitti-paper", changes), Path("runs/single-image"))
