"""Adapt the shipped IFT to your own video, with no labels, and write that video's depth."""

import argparse
from pathlib import Path

import monodepth_zoo as zoo
from monodepth_zoo.training.loop import train
from monodepth_zoo.training.recipe import load_recipe

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("video", type=Path, help="filmed from a moving camera")
parser.add_argument("--focal-px", type=float, help="the focal length in pixels, if you know it")
parser.add_argument("--small", action="store_true", help="two tiny steps, to see it run")
arguments = parser.parse_args()

changes = ["steps=2", "crops=[{size=[64, 96]}]"] if arguments.small else []
if arguments.focal_px:
    changes.append(f"data.0.intrinsics=[{arguments.focal_px}]")
train(load_recipe("video", changes), Path("runs/video"), data_root=arguments.video)

model = zoo.create_model("local-dir:runs/video")
print(model.save_video(arguments.video, "depth/fine-tuned.mp4", focal_px=arguments.focal_px))
