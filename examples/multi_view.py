"""Depth from three frames of a rendered drive, with a fusion model."""

import argparse

import numpy as np

import monodepth_zoo as zoo
from monodepth_zoo.data.rendered import Shot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="depthmamba-fusion-kitti", help="or local-dir:runs/fusion")
model = zoo.create_model(parser.parse_args().model, pretrained=True)

now, before, after = (Shot(seed=7, frame=frame) for frame in (0, -1, 1))
alone = model.predict(now.image(), intrinsics=now.intrinsics)
fused = model.predict(
    now.image(),
    intrinsics=now.intrinsics,
    sources=[before.image(), after.image()],
    poses=[now.world_from_camera, before.world_from_camera, after.world_from_camera],
)

truth = now.depth()
for label, result in (("One frame", alone), ("Three frames", fused)):
    error = np.abs(result.depth / truth - 1)[truth < 80].mean()
    print(f"{label}: AbsRel {error:.3f}, mean confidence {result.confidence.mean():.2f}")
fused.save("depth/fused.ply")
