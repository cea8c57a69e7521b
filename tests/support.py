"""What several test files share."""

import subprocess
import sys
from fractions import Fraction
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import av
import numpy as np
import torch

ROOT = Path(__file__).parents[1]
TINY = {
    "ift": {
        "widths": [4, 8, 8, 8, 8, 8],
        "depths": [1, 1, 2, 0, 0, 1],
        "heads": [1] * 6,
        "decoder_widths": [4] * 6,
    },
    "depthmamba": {"widths": [8, 8, 16, 16, 16], "depths": [1, 1, 1, 1], "planes": 16},
}


def randomised(model):
    """Fill the layers that start at zero, so that the output depends on every weight."""
    with torch.no_grad():
        for parameter in model.parameters():
            if not parameter.any():
                parameter.normal_(std=0.1)
    return model.eval()


def relative_gap(depth, reference):
    return np.abs(depth / reference - 1)


def python(*arguments, **options):
    """Run another interpreter, and return what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, body=b"", status=200, length=None, **headers):
        """`length` may promise more than `body` holds."""
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def answering(body=b"", status=200, length=None):
    return type("Handler", (QuietHandler,), {"do_GET": lambda self: self.reply(body, status, length)})


def write_clip(path, images, times_ms=None, rotation=0):
    """An H.264 video, by default of ten frames a second."""
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", 10, {"crf": "12", "preset": "ultrafast"})
        codec = stream.codec_context
        codec.width, codec.height = images[0].size
        codec.pix_fmt, codec.time_base = "yuv444p", Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for image, time in zip(images, times_ms or range(0, 100 * len(images), 100), strict=True):
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
