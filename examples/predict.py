"""Depth of one photo, saved in every format."""

import argparse

import monodepth_zoo as zoo
from monodepth_zoo.data.rendered import Shot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photo", nargs="?", help="a path or URL; by default a rendered street")
parser.add_argument("--focal-px", type=float, help="the focal length in pixels, which gives metres")
parser.add_argument("--model", default="ift-bilateral-kitti")
arguments = parser.parse_args()

model = zoo.create_model(arguments.model, pretrained=True)
if arguments.photo:
    result = model.predict(arguments.photo, focal_px=arguments.focal_px)
else:
    result = model.predict(Shot().image(), intrinsics=Shot().intrinsics)

print(f"{result.note}: from {result.depth.min():.1f} to {result.depth.max():.1f}")
for suffix in ("jpg", "png", "npy", "ply"):
    print(result.save(f"depth/example.{suffix}"))
