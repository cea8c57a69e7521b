"""Predicting for many files: a bad one is reported, and the rest go on."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tqdm import tqdm

from monodepth_zoo.errors import ZooError, redacted
from monodepth_zoo.files import write_text
from monodepth_zoo.inference import video
from monodepth_zoo.inference.folders import Job, check_replaceable
from monodepth_zoo.inference.inputs import Request
from monodepth_zoo.inference.predict import run_many
from monodepth_zoo.inference.result import DepthResult, is_result

WRITERS = 2
LARGE_PIXELS = 20_000_000  # Larger results are written before the next is made, to bound memory.


def run_jobs(
    model: Any, work: Sequence[tuple[Job, Request]], formats: Sequence[str], report: Callable[[str], None]
) -> int:
    """Write every job's outputs. Returns how many inputs were bad; `report` hears of each."""
    failed = 0
    bar = tqdm(total=len(work), unit="file", leave=False, disable=None)

    def fail(request: Request, error: Exception) -> None:
        nonlocal failed
        failed += 1
        with bar.external_write_mode():
            name = redacted(request.image)
            report(str(error) if name in str(error) else f"{name}: {error}")
        bar.update()

    waiting = deque((job, request) for job, request in work if not job.is_video)
    writing: deque[tuple[Request, Future[None]]] = deque()

    def save(result: DepthResult, job: Job) -> None:
        for suffix in formats:
            result.save(job.output(suffix))

    def finish_writing(keep: int) -> None:
        while len(writing) > keep:
            request, future = writing.popleft()
            try:
                future.result()
                bar.update()
            except OSError as error:
                fail(request, error)

    with bar, ThreadPoolExecutor(WRITERS) as pool:
        requests = [request for _, request in waiting]
        for result in run_many(model, requests, on_error=lambda _, error: fail(waiting.popleft()[1], error)):
            job, request = waiting.popleft()
            writing.append((request, pool.submit(save, result, job)))
            finish_writing(keep=WRITERS if result.depth.size < LARGE_PIXELS else 0)
        finish_writing(keep=0)
        for job, request in work:
            if job.is_video:
                try:
                    _run_video(model, job, request, formats)
                    bar.update()
                except (ZooError, OSError) as error:
                    fail(request, error)
    return failed


def _run_video(model: Any, job: Job, request: Request, formats: Sequence[str]) -> None:
    """`jpg` gives a colour video. Other formats give a folder of numbered frames, with their times."""
    arguments = model, Path(job.source), request.focal_px, request.intrinsics
    per_frame = [suffix for suffix in formats if suffix != "jpg"]
    times: list[float] = []

    def frames() -> Iterator[tuple[DepthResult, video.Timing]]:
        for result, timing in tqdm(video.predict_frames(*arguments), unit="frame", leave=False, disable=None):
            for suffix in per_frame:
                if not times:  # From here on, an earlier run's frames are no longer complete.
                    job.last_output(suffix).unlink(missing_ok=True)
                check_replaceable(path := job.output(suffix) / f"{len(times):06d}.{suffix}")
                result.save(path)
            times.append(float(timing.start * timing.time_base))
            yield result, timing

    if "jpg" in formats:
        video.write_video(job.output("jpg"), frames(), video.probe_range(*arguments))
    else:
        deque(frames(), maxlen=0)
    for suffix in per_frame:
        surplus = len(times)  # An earlier run may have had more frames.
        while is_result(path := job.output(suffix) / f"{surplus:06d}.{suffix}"):
            path.unlink()
            surplus += 1
        write_text(job.last_output(suffix), "".join(f"{time - times[0]:.6f}\n" for time in times))
