"""`benchmark`."""

from dataclasses import asdict
from typing import Annotated

import typer

from monodepth_zoo.cli.output import AsJson, Device, pick_device, print_json, print_table


def benchmark(
    suites: Annotated[
        list[str] | None,
        typer.Argument(
            help="Any of models, attention, scan, sweep, fusion (the default five) and checkpoints."
        ),
    ] = None,
    device: Device = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each case.")] = 3.0,
    small: Annotated[
        bool, typer.Option("--small", help="Tiny shapes and no compiled peers, to try the command.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Time the operators and models beside their peers: fp32 on a CPU, bf16 on a GPU."""
    from monodepth_zoo.benchmark.suites import run_suites

    report = run_suites(suites or [], pick_device(device), seconds, small)
    if as_json:
        print_json(asdict(report))
        return
    print(report.hardware)
    print_table([row.cells() for row in report.rows])
    for name, ratio in report.geometric_means.items():
        print(f"Geometric mean, {name}: {ratio:.2f}x")
