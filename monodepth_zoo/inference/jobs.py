"""Predicting for many files: a bad one is reported, and the rest go on."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tqdm import tqdm

from monodepth_zoo.errors import InputError, MissingExtraError
from monodepth_zoo.files import write_text
from monodepth_zoo.inference import video
from monodepth_zoo.inference.folders import Job
from monodepth_zoo.inference.inputs import Request
from monodepth_zoo.inference.predict import run_many
from monodepth_zoo.inference.result import DepthResult

WRITERS = 2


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
            report(str(error) if str(request.image) in str(error) else f"{request.image}: {error}")
        bar.update()

    pictures = [(job, request) for job, request in work if not job.is_video]
    waiting = deque(job for job, _ in pictures)

    def skip(request: Request, error: InputError) -> None:
        waiting.popleft()
        fail(request, error)

    with bar, ThreadPoolExecutor(WRITERS) as pool:
        writing: deque[Future[Path]] = deque()
        for result in run_many(model, (request for _, request in pictures), on_error=skip):
            job = waiting.popleft()
            writing.extend(pool.submit(result.save, job.output(suffix)) for suffix in formats)
            while len(writing) > WRITERS:
                writing.popleft().result()
            bar.update()
        for future in writing:
            future.result()
        for job, request in work:
            if job.is_video:
                try:
                    _run_video(model, job, request, formats)
                    bar.update()
                except (InputError, MissingExtraError) as error:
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
                result.save(job.output(suffix) / f"{len(times):06d}.{suffix}")
            times.append(float(timing.start * timing.time_base))
            yield result, timing

    if "jpg" in formats:
        video.write_video(job.output("jpg"), frames(), video.probe_range(*arguments))
    else:
        deque(frames(), maxlen=0)
    for suffix in per_frame:
        write_text(job.last_output(suffix), "".join(f"{time - times[0]:.6f}\n" for time in times))
