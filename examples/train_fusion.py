"""Train Depth-Mamba on rendered drives. multi_view.py can then use the result."""

import argparse
from pathlib import Path

from monodepth_zoo.training.loop import train
from monodepth_zoo.training.recipe import load_recipe

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="two tiny steps, to see it run")
small = parser.parse_args().small
changes = [
    'data=[{dataset="rendered", split="0-199", neighbours=[-1, 1], poses=true}]',
    "spec={}",
    "objective.error=log",
    "learning_rate=1e-3",
    "batch_size=2",
    *(["steps=2", "crops=[{size=[32, 64]}]"] if small else ["steps=1000", "crops=[{size=[192, 320]}]"]),
]
train(load_recipe("depthmamba-kitti-paper", changes), Path("runs/fusion"))
