"""Run a file from `monodepth-zoo export`. Needs only onnxruntime and the NumPy that comes with it."""

import argparse

import numpy as np
import onnxruntime

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="an .onnx file")
parser.add_argument("image", help="an .npy file of uint8 RGB [H, W, 3], at the model's input size")
parser.add_argument("--focal-px", type=float, help="the focal length in pixels of that image")
arguments = parser.parse_args()

session = onnxruntime.InferenceSession(arguments.model)
notes = session.get_modelmeta().custom_metadata_map
image = np.load(arguments.image).transpose(2, 0, 1)[None].astype(np.float32) / 255
depth = session.run(["depth"], {"image": image})[0][0, 0]

in_metres = arguments.focal_px is not None and notes["metric"] == "true"
if in_metres:
    depth *= arguments.focal_px / float(notes["focal_px"])
print(f"Median depth: {np.median(depth):.2f}", "m" if in_metres else "(up to scale)")
