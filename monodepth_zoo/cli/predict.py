"""`demo` and `predict`."""

from pathlib import Path
from typing import Annotated

import typer

from monodepth_zoo.cli.output import DEFAULT_MODEL, MODEL_HELP, Device, comma_list, complain, pick_device
from monodepth_zoo.errors import InputError, unknown_name
from monodepth_zoo.files import user_path

DEMO_SCENE, DEMO_SIZE = 1, (288, 960)


def demo(
    image: Annotated[str | None, typer.Argument(help="A photo or URL; by default a rendered street.")] = None,
    out: Annotated[Path, typer.Option(help="The picture to write.")] = Path("demo.jpg"),
) -> None:
    """Write a picture and its depth side by side. Downloads nothing."""
    from monodepth_zoo.data.rendered import Shot
    from monodepth_zoo.factory import create_model
    from monodepth_zoo.inference.folders import check_replaceable

    check_replaceable(out := user_path(out))
    result = create_model("ift-bilateral-kitti", pretrained=True).predict(
        image or Shot(DEMO_SCENE, size=DEMO_SIZE).image()
    )
    print(f"Wrote {result.save_side_by_side(out)}")


def predict(
    inputs: Annotated[list[str], typer.Argument(help="Photos, videos, folders or URLs.", metavar="INPUT...")],
    model: Annotated[str, typer.Option(help=MODEL_HELP)] = DEFAULT_MODEL,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("depth"),
    formats: Annotated[
        str, typer.Option("--format", help="Any of jpg,png,npy,ply. For a video, jpg is an MP4.")
    ] = "jpg",
    focal_px: Annotated[
        float | None, typer.Option(help="The focal length in pixels, which gives metres.")
    ] = None,
    intrinsics: Annotated[
        str | None, typer.Option(help="fx,fy,cx,cy in pixels, instead of --focal-px.")
    ] = None,
    poses: Annotated[
        Path | None, typer.Option(help="For fusion: a KITTI odometry or TUM pose for each frame.")
    ] = None,
    sources: Annotated[str, typer.Option(help="With --poses: the offsets of each frame's sources.")] = "-2,2",
    skip_existing: Annotated[
        bool, typer.Option("--skip-existing", help="Leave out inputs that are done.")
    ] = False,
    device: Device = None,
) -> None:
    """Write depth for photos, videos and folders."""
    from monodepth_zoo.geometry.cameras import pinhole
    from monodepth_zoo.inference.folders import check_outputs, natural_order, plan_jobs
    from monodepth_zoo.inference.inputs import Request, check_camera_arguments
    from monodepth_zoo.inference.result import FORMATS

    suffixes = tuple(
        dict.fromkeys(comma_list(formats.lower().replace("jpeg", "jpg").replace(".", ""), str, "--format"))
    )
    for suffix in set(suffixes or [""]) - set(FORMATS):
        raise unknown_name("format", suffix, FORMATS)
    numbers = comma_list(intrinsics, float, "--intrinsics")
    if intrinsics is not None and len(numbers) != 4:
        raise InputError(f"--intrinsics must be fx,fy,cx,cy, not {intrinsics!r}.")
    matrix = pinhole(*numbers) if numbers else None
    check_camera_arguments(focal_px, matrix, poses is not None)
    jobs = plan_jobs(inputs, out := user_path(out))
    if poses:  # A shell puts 10.png before 9.png.
        jobs.sort(key=lambda job: natural_order(Path(job.source)))
    check_outputs(jobs, suffixes)
    requests = [Request(job.source, focal_px, matrix) for job in jobs]
    if poses:
        from monodepth_zoo.data.frames import with_sources

        if any(job.is_video for job in jobs):
            raise InputError("--poses needs a folder of frames, not a video.")
        requests = with_sources(requests, user_path(poses), comma_list(sources, int, "--sources"))

    from monodepth_zoo.factory import create_model
    from monodepth_zoo.inference.jobs import run_jobs

    network = create_model(model, pretrained=True, device=pick_device(device))
    if poses and not network.multi_view:
        raise InputError(f"--poses needs a fusion model, and {model} sees one image.")
    work = [
        pair for pair in zip(jobs, requests, strict=True) if not (skip_existing and pair[0].is_done(suffixes))
    ]
    failed = run_jobs(network, work, suffixes, complain)
    print(
        f"{len(work) - failed} done, {len(jobs) - len(work)} skipped, {failed} failed. Results are in {out}"
    )
    raise typer.Exit(min(failed, 1))
