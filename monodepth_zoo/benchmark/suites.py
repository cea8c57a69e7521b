"""Running the benchmark's suites."""

import platform
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from tqdm import tqdm

from monodepth_zoo.benchmark import models, operators
from monodepth_zoo.benchmark.timing import Row, race
from monodepth_zoo.errors import InputError, unknown_name
from monodepth_zoo.factory import usable_device

SUITES = {
    "models": models.model_cases,
    "attention": operators.attention_cases,
    "scan": operators.scan_cases,
    "sweep": operators.sweep_cases,
    "fusion": models.fusion_cases,
    "checkpoints": models.checkpoint_cases,
}
DEFAULT_SUITES = [name for name in SUITES if name != "checkpoints"]  # That one downloads backbones.


@dataclass(frozen=True)
class Report:
    hardware: str
    rows: list[Row]
    geometric_means: dict[str, float]  # Of each operator's ratios over its shapes.


def describe_hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, bf16, torch {torch.__version__}"
    table = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", table.read_text() if table.exists() else "")
    processor = f"{named[1] if named else platform.processor()} ({torch.backends.cpu.get_cpu_capability()})"
    return f"{processor}, {torch.get_num_threads()} threads, fp32, torch {torch.__version__}"


def run_suites(names: Sequence[str], device_name: str, seconds: float, small: bool) -> Report:
    for name in set(names) - SUITES.keys():
        raise unknown_name("suite", name, SUITES)
    device = usable_device(device_name)
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"The kernels run on a CPU or a CUDA or ROCm GPU, not on {device}.")
    torch.manual_seed(0)
    cases = (case for name in names or DEFAULT_SUITES for case in SUITES[name](device, small))
    rows: list[Row] = []
    ratios: dict[str, list[float]] = {}
    for case in tqdm(cases, "Timing", unit="case", leave=False, disable=None):
        rows.append(race(case, device, seconds))
        if case.comparable:
            ratios.setdefault(case.what, []).append(rows[-1].ratio)
    means = {what: statistics.geometric_mean(values) for what, values in ratios.items() if len(values) > 1}
    return Report(describe_hardware(device), rows, means)
