"""`train` and `release`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from monodepth_zoo.errors import InputError, require
from monodepth_zoo.files import user_path

DataRoot = Annotated[Path, typer.Option(help="Where the relative data folders start.")]


def train(
    out: Annotated[Path, typer.Option(help="A new folder for the run.")],
    recipe: Annotated[
        str | None, typer.Argument(help="A built-in recipe's name, or a .toml file. --resume needs none.")
    ] = None,
    data_root: DataRoot = Path(),
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="KEY=VALUE, such as steps=100; repeatable.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run in --out, if there is one.")
    ] = False,
    minutes: Annotated[float | None, typer.Option(min=0, help="Save and stop after this long.")] = None,
    save_minutes: Annotated[float, typer.Option(min=0, help="The time between saves.")] = 5.0,
    workers: Annotated[int | None, typer.Option(min=0, help="Processes that prepare batches.")] = None,
    precision: Annotated[str, typer.Option(help="auto, no, bf16 or fp16.")] = "auto",
) -> None:
    """Train a model by a recipe."""
    require("pydantic", "train")
    from monodepth_zoo.training.recipe import load_recipe

    if recipe is not None:
        chosen = load_recipe(recipe, overrides or ())
    elif resume and not overrides:
        from monodepth_zoo.training.run_folder import read_recipe

        chosen = read_recipe(user_path(out))
    else:
        raise InputError("Name a recipe. Only --resume without --set goes on by the run's own.")
    for module in ("accelerate", "tensorboard"):
        require(module, "train")
    from monodepth_zoo.training.loop import train as run

    limit = math.inf if minutes is None else minutes
    left = run(
        chosen,
        out,
        data_root,
        resume=resume,
        minutes=limit,
        save_minutes=save_minutes,
        workers=workers,
        precision=precision,
    )
    print(
        f"Stopped with {left} steps left; go on with --resume."
        if left
        else f"Done. The model's name is local-dir:{out}"
    )


def release(
    run: Annotated[Path, typer.Argument(help="A finished run's folder.")], data_root: DataRoot = Path()
) -> None:
    """In a clone: make a run the shipped checkpoint of its model, measure it, and update the docs."""
    from monodepth_zoo.training.release import release_run

    info = release_run(run, data_root)
    print(f"Wrote {info.file}: AbsRel {info.metrics[0].scores['abs_rel']:.4f}. Check its training record.")
