"""Video in and out through PyAV, a frame at a time."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from monodepth_zoo.errors import InputError, require
from monodepth_zoo.files import atomic_path
from monodepth_zoo.inference.colours import ColourRange, colour_range
from monodepth_zoo.inference.images import check_size
from monodepth_zoo.inference.inputs import Request
from monodepth_zoo.inference.predict import run_many
from monodepth_zoo.inference.result import NOTES, DepthResult
from monodepth_zoo.inference.steady import steadied

RANGE_PROBES = 6
# Containers only: a playlist would make FFmpeg open other files and addresses.
_OPEN_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf,gif"}


@dataclass(frozen=True)
class Timing:
    """When a frame is shown and for how long, in units of `time_base` seconds."""

    start: int
    duration: int
    time_base: Fraction


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    av = require("av", "video")
    try:
        with av.open(str(path.absolute()), container_options=_OPEN_OPTIONS) as container:
            stream = container.streams.best("video")
            if stream is None:
                raise InputError(f"{path} holds no video.")
            yield container, stream
    except av.FFmpegError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _upright(frame: Any, stream: Any) -> Image.Image:
    """The frame as a player shows it."""
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    check_size(frame.height, width)
    return frame.to_image(width=width, height=frame.height).rotate(frame.rotation, expand=True)


def read_frames(path: Path) -> Iterator[tuple[Image.Image, Timing]]:
    with _opened(path) as (container, stream):
        usual = max(1, round(1 / (stream.guessed_rate or 25) / stream.time_base))
        last, packets = None, 0
        for packet in container.demux(stream):
            packets += packet.size > 0
            for frame in packet.decode():
                start = frame.pts or 0
                last = start if last is None or start > last else last + usual
                yield _upright(frame, stream), Timing(last, frame.duration or usual, stream.time_base)
        # Only MP4 and its kin keep a frame count that can be trusted.
        if last is None or (
            "mp4" in container.format.name and packets < stream.frames and _cut_off(stream, last)
        ):
            raise InputError(f"{path} is cut off after {packets} frames.")


def _cut_off(stream: Any, last: int) -> bool:
    """An edit list also hides frames, but then the stream's duration is shorter to match."""
    return (last - (stream.start_time or 0)) * stream.time_base < (
        stream.duration or 0
    ) * stream.time_base - 2 / (stream.average_rate or 1)


def predict_frames(
    model: Any, path: Path, focal_px: float | None, intrinsics: Any
) -> Iterator[tuple[DepthResult, Timing]]:
    timings: deque[Timing] = deque()

    def requests() -> Iterator[Request]:
        for image, timing in read_frames(path):
            timings.append(timing)
            yield Request(image, focal_px, intrinsics)

    for result in steadied(run_many(model, requests())):
        yield result, timings.popleft()


def probe_range(model: Any, path: Path, focal_px: float | None, intrinsics: Any) -> ColourRange:
    """One colour range for a whole video, from frames spread over its length."""
    images = {}
    with _opened(path) as (container, stream):
        for probe in range(RANGE_PROBES):
            if probe:
                container.seek(
                    (container.start_time or 0) + (container.duration or 0) * probe // RANGE_PROBES
                )
            if frame := next(container.decode(stream), None):
                images[frame.pts] = _upright(frame, stream)
    if not images:
        raise InputError(f"{path} holds no frames.")
    results = run_many(model, (Request(image, focal_px, intrinsics) for image in images.values()))
    nears, fars = zip(*(colour_range(result.depth) for result in results), strict=True)
    return min(nears), max(fars)


def check_replaceable(path: Path) -> None:
    if path.exists():
        with _opened(path) as (container, _):
            if container.metadata.get("comment") not in NOTES.values():
                raise InputError(f"The output {path} would replace a video that is not a depth video.")


def write_video(path: Path, frames: Iterable[tuple[DepthResult, Timing]], depth_range: ColourRange) -> None:
    """Write coloured depth as H.264, with each frame at its own time."""
    av = require("av", "video")
    if path.suffix.lower() not in (".mp4", ".mov", ".mkv"):
        raise InputError(f"Cannot save {path}: the name must end in .mp4, .mov or .mkv.")
    check_replaceable(path)
    frames = iter(frames)
    first, timing = next(frames)
    with atomic_path(path) as partial, av.open(str(partial.absolute()), "w") as container:
        container.metadata["comment"] = first.note
        # Without B-frames, packets leave in the order of their frames, and uneven timing survives.
        stream = container.add_stream(
            "libx264",
            1 / (timing.duration * timing.time_base),
            {"crf": "18", "preset": "veryfast", "bf": "0"},
        )
        codec = stream.codec_context
        codec.height, codec.width = (side + side % 2 for side in first.depth.shape)  # 4:2:0 needs even sides.
        codec.pix_fmt, codec.time_base, stream.time_base = "yuv420p", timing.time_base, timing.time_base
        durations: deque[int] = deque()

        def encode(frame: Any) -> None:
            for packet in stream.encode(frame):
                packet.duration = durations.popleft()
                container.mux(packet)

        for result, when in chain([(first, timing)], frames):
            frame = av.VideoFrame.from_ndarray(np.asarray(result.colorize(depth_range)), "rgb24")
            frame.pts, frame.time_base = when.start - timing.start, when.time_base
            durations.append(when.duration)
            encode(frame)
        encode(None)
