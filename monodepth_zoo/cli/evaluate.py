"""`evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from monodepth_zoo.cli.output import (
    MODEL_HELP,
    AsJson,
    Device,
    comma_list,
    pick_device,
    print_json,
    print_table,
)
from monodepth_zoo.errors import InputError, unknown_name


def evaluate(
    model: Annotated[str, typer.Argument(help=MODEL_HELP)],
    dataset: Annotated[str, typer.Option(help="kitti, ddad, nyu, make3d, folder or rendered.")],
    root: Annotated[Path, typer.Option(help="The data set's folder.")] = Path(),
    split: Annotated[str | None, typer.Option(help="KITTI's list file, or a split's name or number.")] = None,
    truth: Annotated[str, typer.Option(help="KITTI's raw or improved truth.")] = "raw",
    protocol: Annotated[
        str | None, typer.Option(help="By default the data set's own, with sources for fusion.")
    ] = None,
    cameras: Annotated[
        str | None, typer.Option(help="DDAD's cameras, such as CAMERA_01; all by default.")
    ] = None,
    no_sources: Annotated[
        bool, typer.Option("--no-sources", help="Score a fusion model's single view.")
    ] = False,
    pose_noise: Annotated[bool, typer.Option("--pose-noise", help="Run the noisy-pose benchmark.")] = False,
    plot: Annotated[Path, typer.Option(help="Where --pose-noise writes its plot.")] = Path("pose-noise.png"),
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Score a model on a data set."""
    from monodepth_zoo.data.datasets import Selection
    from monodepth_zoo.evaluation.evaluate import evaluate as score
    from monodepth_zoo.evaluation.evaluate import samples_for
    from monodepth_zoo.evaluation.pose_noise import evaluate_pose_noise
    from monodepth_zoo.evaluation.protocols import PROTOCOLS, default_protocol
    from monodepth_zoo.factory import create_model

    if protocol and protocol not in PROTOCOLS:
        raise unknown_name("protocol", protocol, PROTOCOLS)
    if pose_noise and no_sources:
        raise InputError("--pose-noise disturbs the sources' poses, so it cannot go with --no-sources.")
    network = create_model(model, pretrained=True, device=pick_device(device))
    rules = PROTOCOLS[protocol] if protocol else default_protocol(dataset, truth, network.multi_view)
    selection = Selection(
        dataset=dataset,
        root=str(root),
        split=split,
        truth=truth,
        cameras=comma_list(cameras, str, "--cameras"),
    )
    samples = samples_for(selection, rules, with_sources=network.multi_view and not no_sources)
    heading = f"{model}: {rules.name} protocol, {len(samples)} frames"
    if pose_noise:
        noise = evaluate_pose_noise(network, samples, rules)
        figures = noise.flat()
        heading += f". Mean plus standard deviation of the first five levels: {figures['mean_plus_std']:.4f}"
        rows = [*figures["levels"], {"noise": "no sources", "abs_rel": noise.single_view}]
    else:
        report = score(network, samples, rules)
        figures = report.flat()
        rows = [{"scaling": "median" if rules.median_scaled else "none", **report.scores}]
        rows += [{"scaling": "none", **report.unscaled}] if report.unscaled else []
    if as_json:
        print_json({"model": model, "dataset": dataset, **figures})
    else:
        print(heading)
        print_table(rows)
    if pose_noise:
        noise.plot(plot)
