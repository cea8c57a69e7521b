"""The one training loop, on one process or many."""

import math
import multiprocessing
import os
import time
from contextlib import ExitStack, closing
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch.utils.data import DataLoader

from monodepth_zoo.errors import InputError
from monodepth_zoo.evaluation.evaluate import samples_for
from monodepth_zoo.evaluation.protocols import default_protocol
from monodepth_zoo.files import user_path
from monodepth_zoo.training import run_folder
from monodepth_zoo.training.batches import Batches
from monodepth_zoo.training.corpus import gather
from monodepth_zoo.training.learner import DivergedError, Learner
from monodepth_zoo.training.monitor import Monitor
from monodepth_zoo.training.objectives import build_objective
from monodepth_zoo.training.recipe import Recipe
from monodepth_zoo.training.start import build_model, load_start


def train(
    recipe: Recipe,
    out: Path,
    data_root: Path = Path(),
    *,
    resume: bool = False,
    minutes: float = math.inf,
    save_minutes: float = 5.0,
    workers: int | None = None,
    precision: str = "auto",
) -> int:
    """Train into the folder `out`, which `create_model("local-dir:...")` then loads. Returns the steps left.

    Args:
        data_root: Where the recipe's relative data folders start.
        resume: Go on with the run in `out`, if there is one.
        minutes: Save and stop after this long.
        workers: Processes that prepare batches; by default one for a CPU and up to eight for a GPU.
        precision: `no`, `bf16`, `fp16`, or `auto` for the fastest that the hardware has.
    """
    out, data_root = user_path(out), user_path(data_root)
    deadline = time.monotonic() + 60 * minutes
    accelerator = _accelerator(precision)
    leader = accelerator.is_main_process
    run_folder.check_usable(out, recipe, resume)
    model = build_model(recipe, out)
    if workers is None:
        workers = _default_workers(accelerator.device)
    with accelerator.main_process_first(), accelerator.autocast():
        items = gather(
            recipe, data_root, accelerator.device, sharers=max(1, workers) * accelerator.num_processes
        )
    validation = None
    if selection := recipe.validation:
        protocol = default_protocol(selection.dataset, selection.truth, model.multi_view)
        with_sources = model.multi_view and not getattr(recipe.objective, "single_view_only", False)
        validation = samples_for(selection, protocol, with_sources, data_root), protocol
    batches = Batches(items, recipe, model.spec, accelerator.process_index, accelerator.num_processes)
    state = run_folder.read_state(out)
    if not state:
        load_start(model, recipe, Batches(items, recipe, model.spec))
    learner = Learner(build_objective(model, recipe, items), recipe, len(batches), accelerator)
    if state:
        learner.restore(state)
    accelerator.wait_for_everyone()
    if leader:
        run_folder.begin(out, recipe)

    loader = DataLoader(batches, None, sampler=range(learner.step, learner.steps), num_workers=workers)
    with ExitStack() as stack:
        monitor = stack.enter_context(closing(Monitor(out, learner.step, learner.steps))) if leader else None

        def save() -> None:
            if monitor:
                run_folder.write_state(out, learner.state())
                with learner.averaged():
                    model.save_pretrained(out)
                    if validation:
                        monitor.validate(learner.step, model, *validation)

        next_save = time.monotonic() + 60 * save_minutes
        for batch in loader:
            try:
                losses, depth = learner.learn(batch.to(accelerator.device))
            except DivergedError as error:
                kept = (
                    "Its last good checkpoint is kept"
                    if (out / run_folder.STATE_FILE).exists()
                    else "Nothing was saved"
                )
                raise DivergedError(f"{error} {kept} in {out}. Try a lower learning_rate.") from None
            if monitor:
                monitor.record(learner.step, losses, batch.images[0, 0], depth[0, 0])
            late = torch.tensor(float(time.monotonic() > deadline), device=accelerator.device)
            if accelerator.reduce(late, "sum") or learner.step == learner.steps:
                break
            if time.monotonic() > next_save:
                save()
                next_save = time.monotonic() + 60 * save_minutes
        save()
    accelerator.wait_for_everyone()
    accelerator.end_training()
    return learner.steps - learner.step


def _default_workers(device: torch.device) -> int:
    # Unless they are forked, workers run the user's script again, which is worth it only for a GPU.
    if multiprocessing.get_all_start_methods()[0] != "fork" and device.type == "cpu":
        return 0
    return min(1 if device.type == "cpu" else 8, (os.cpu_count() or 1) - 1)


def _accelerator(precision: str) -> Accelerator:
    gpu = torch.cuda.is_available()
    if precision == "auto":
        if gpu:
            precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        else:  # Emulated bf16 is a hundred times slower than fp32.
            precision = "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"
    if precision not in ("no", "bf16", "fp16"):
        raise InputError(f"precision must be auto, no, bf16 or fp16, not {precision!r}.")
    AcceleratorState._reset_state()  # Or it would hold this process to the precision of its first run.
    return Accelerator(mixed_precision=precision, cpu=not gpu and not torch.backends.mps.is_available())
