"""What a run shows of itself: a progress bar, TensorBoard curves and pictures, and validation scores."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from monodepth_zoo.data.sample import Sample
from monodepth_zoo.evaluation.evaluate import evaluate
from monodepth_zoo.evaluation.protocols import Protocol
from monodepth_zoo.inference.colours import colourise
from monodepth_zoo.models.base import DepthModel

PICTURES_PER_RUN = 50


class Monitor:
    def __init__(self, folder: Path, step: int, steps: int) -> None:
        self.writer = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)
        self.bar = tqdm(
            desc="Training", initial=step, total=steps, unit="step", smoothing=0.02,
            mininterval=0.5 if sys.stderr.isatty() else 30,
            maxinterval=60,
        )  # fmt: skip
        self.picture_every = max(1, steps // PICTURES_PER_RUN)
        self.recent, self.seen = 0.0, 0

    def record(self, step: int, losses: dict[str, float], image: Tensor, depth: Tensor) -> None:
        self.seen += 1
        self.recent += (sum(losses.values()) - self.recent) / min(self.seen, 50)
        self.bar.set_postfix_str(f"loss {self.recent:.4f}", refresh=False)
        self.bar.update()
        for name, value in losses.items():
            self.writer.add_scalar(f"loss/{name}", value, step)
        if step % self.picture_every == 0:
            pixels = (image * 255).byte().permute(1, 2, 0).numpy()
            picture = np.concatenate([pixels, np.asarray(colourise(depth.float().cpu().numpy()))])
            self.writer.add_image("depth", picture, step, dataformats="HWC")

    def validate(self, step: int, model: DepthModel, samples: Sequence[Sample], protocol: Protocol) -> None:
        report = evaluate(model, samples, protocol)
        for name, value in report.scores.items():
            self.writer.add_scalar(f"validation/{name}", value, step)
        unscaled = f", {report.unscaled['abs_rel']:.4f} unscaled" if report.unscaled else ""
        self.bar.write(
            f"Step {step}: AbsRel {report.scores['abs_rel']:.4f}{unscaled} on {report.frames} frames.",
            sys.stderr,
        )

    def close(self) -> None:
        self.bar.close()
        self.writer.close()
