"""The noisy-pose benchmark: is a fusion model still as good as its single view when poses are wrong?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from monodepth_zoo.data.sample import Sample
from monodepth_zoo.errors import InputError, require
from monodepth_zoo.evaluation.evaluate import evaluate
from monodepth_zoo.evaluation.protocols import Protocol
from monodepth_zoo.files import atomic_path
from monodepth_zoo.geometry import poses
from monodepth_zoo.models.base import DepthModel

Noise = Callable[[np.ndarray, np.random.Generator], np.ndarray]
SUMMARISED_LEVELS = 5


def stretch(share: float, pose: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Multiply the Euler angles and the translation by 1 + share or 1 - share."""
    factor = 1 + share * rng.choice([-1, 1])
    angles = poses.euler_from_rotation(pose[:3, :3]) * factor
    return poses.rigid(poses.rotation_from_euler(*angles), pose[:3, 3] * factor)


def turn(degrees: float, pose: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return poses.rigid(poses.rotation_about(rng.normal(size=3), np.radians(degrees))) @ pose


LEVELS: dict[str, Noise] = {
    **{f"{share:.1%}": partial(stretch, share) for share in (0, 0.01, 0.025, 0.05)},
    "identity": lambda pose, rng: np.eye(4),
    **{f"{degrees:g}°": partial(turn, degrees) for degrees in (0.25, 1, 5)},
}


@dataclass(frozen=True)
class NoiseReport:
    protocol: Protocol
    frames: int
    single_view: float
    abs_rel: dict[str, float]

    def flat(self) -> dict[str, Any]:
        first = list(self.abs_rel.values())[:SUMMARISED_LEVELS]
        return {
            "protocol": self.protocol.name,
            "frames": self.frames,
            "single_view_abs_rel": self.single_view,
            "mean_plus_std": float(np.mean(first) + np.std(first)),
            "levels": [
                {"noise": k, "abs_rel": v, "to_single_view": v / self.single_view}
                for k, v in self.abs_rel.items()
            ],
        }

    def plot(self, path: Path) -> None:
        figure = require("matplotlib.figure", "evaluate").Figure(figsize=(7, 3.5), layout="constrained")
        axes = figure.subplots()
        axes.bar(list(self.abs_rel), list(self.abs_rel.values()), label="with sources")
        axes.axhline(self.single_view, color="black", linestyle="--", label="single view")
        axes.set(xlabel="Pose noise", ylabel="AbsRel", title=f"{self.protocol.name}, {self.frames} frames")
        figure.legend(loc="outside right upper")
        with atomic_path(path) as partial_file:
            figure.savefig(partial_file)


def with_noise(sample: Sample, noise: Noise, rng: np.random.Generator) -> Sample:
    """The sample in its target camera's frame, with each `source_from_target` disturbed."""
    origin, neighbours = sample.view.world_from_camera, []
    for view in sample.neighbours:
        if origin is None or view.world_from_camera is None:
            raise InputError(f"{sample.name} has no poses to disturb.")
        noisy = noise(poses.relative(view.world_from_camera, origin), rng)
        neighbours.append(replace(view, world_from_camera=np.linalg.inv(noisy)))
    return replace(
        sample, view=replace(sample.view, world_from_camera=np.eye(4)), neighbours=tuple(neighbours)
    )


def evaluate_pose_noise(
    model: DepthModel, samples: Sequence[Sample], protocol: Protocol, seed: int = 0
) -> NoiseReport:
    if not model.multi_view or not protocol.neighbours:
        raise InputError("The noisy-pose benchmark needs a fusion model and a multi-view protocol.")

    def abs_rel(altered: list[Sample]) -> float:
        return evaluate(model, altered, protocol).scores["abs_rel"]

    rng = np.random.default_rng(seed)
    levels = {
        name: abs_rel([with_noise(sample, noise, rng) for sample in samples])
        for name, noise in LEVELS.items()
    }
    return NoiseReport(
        protocol, len(samples), abs_rel([replace(sample, neighbours=()) for sample in samples]), levels
    )
