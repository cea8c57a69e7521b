"""All that changes as a run goes on: weights, their average, the optimiser and the step."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from monodepth_zoo.errors import ZooError
from monodepth_zoo.training.examples import Batch
from monodepth_zoo.training.muon import Muon
from monodepth_zoo.training.recipe import Recipe
from monodepth_zoo.weights.checkpoint import load_tensors


class DivergedError(ZooError, FloatingPointError):
    """The loss or its gradient is no longer finite."""


def rate_share(schedule: str, progress: float) -> float:
    """The learning rate as a share of its peak, at `progress` from 0 to 1."""
    if schedule == "step":
        return 1.0 if progress < 0.75 else 0.1
    if schedule == "plateau-decay":
        return min(0.05 + progress / 0.03, 1.0, (1 - progress) / 0.5)
    if progress < 0.3:
        return 0.04 + 0.96 * (1 - math.cos(math.pi * progress / 0.3)) / 2
    return (1 + math.cos(math.pi * (progress - 0.3) / 0.7)) / 2


class Learner:
    def __init__(self, objective: nn.Module, recipe: Recipe, steps: int, accelerator: Accelerator) -> None:
        self.objective, self.recipe, self.steps, self.accelerator = objective, recipe, steps, accelerator
        self.step = 0
        objective.to(accelerator.device).train()
        for module in objective.modules():  # A frozen batch norm keeps its statistics too.
            if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
                module.eval()
        self.weights = {name: p for name, p in objective.named_parameters() if p.requires_grad}
        self.average = (
            {name: p.detach().clone() for name, p in self.weights.items()} if recipe.average else {}
        )
        shares = {"model.encoder.": recipe.encoder_rate, "pose.": recipe.pose_rate}
        groups: dict[tuple[float, bool, bool], list[Tensor]] = {}
        for name, parameter in self.weights.items():
            share = next((share for part, share in shares.items() if name.startswith(part)), 1.0)
            decays = name.endswith("weight") and parameter.ndim > 1
            groups.setdefault((share, decays, name.startswith("model.")), []).append(parameter)
        settings = [
            {
                "params": parameters,
                "peak": recipe.learning_rate * share,
                "weight_decay": recipe.weight_decay * decays,
                "matrices": decays and in_model,
                "waits": recipe.pose_head_start * in_model,
            }
            for (share, decays, in_model), parameters in groups.items()
        ]
        dtype = torch.bfloat16 if accelerator.mixed_precision == "bf16" else torch.float32
        optimizer = (
            Muon(settings, dtype) if recipe.optimiser == "muon" else torch.optim.AdamW(settings, fused=True)
        )
        self._forward, self.optimizer = accelerator.prepare(objective, optimizer)

    def learn(self, batch: Batch) -> tuple[dict[str, float], Tensor]:
        """Take one step. Returns the losses, averaged over all processes, and the predicted depth."""
        accelerator, recipe = self.accelerator, self.recipe
        torch.manual_seed(hash((recipe.seed, self.step, accelerator.process_index)))
        for group in self.optimizer.param_groups:
            progress = (self.step / self.steps - group["waits"]) / (1 - group["waits"])
            group["lr"] = group["peak"] * rate_share(recipe.schedule, progress) if progress >= 0 else 0.0
        terms, depth = self._forward(batch)
        losses = torch.stack([term.mean() for term in terms.values()])
        self.optimizer.zero_grad()
        accelerator.backward(losses.sum())
        norm = accelerator.clip_grad_norm_(self.weights.values(), recipe.clip_norm or math.inf)
        values = accelerator.reduce(losses.detach(), "mean").tolist()
        # Under fp16 an overflowing gradient is routine, and the scaler skips that step.
        if not math.isfinite(sum(values)) or (accelerator.scaler is None and not norm.isfinite()):
            raise DivergedError(f"The loss or its gradient became NaN or infinite at step {self.step + 1}.")
        self.optimizer.step()
        self.step += 1
        with torch.no_grad():
            for name, average in self.average.items():
                average.lerp_(self.weights[name], max(1 - recipe.average, 9 / (8 + self.step)))
        return dict(zip(terms, values, strict=True)), depth.detach()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """While inside, the networks hold their averaged weights."""
        self._swap_average()
        try:
            yield
        finally:
            self._swap_average()

    @torch.no_grad()
    def _swap_average(self) -> None:
        for name, average in self.average.items():
            current = self.weights[name].clone()
            self.weights[name].copy_(average)
            average.copy_(current)

    def state(self) -> dict[str, dict[str, Tensor]]:
        scaler = self.accelerator.scaler.state_dict() if self.accelerator.scaler else {}
        moments = self.optimizer.state_dict()["state"]
        return {
            "run": {"step": torch.tensor(self.step), "steps": torch.tensor(self.steps)},
            "weights": self.objective.state_dict(),
            "average": self.average,
            "optimizer": {
                f"{name}/{key}": value
                for index, name in enumerate(self._names())
                for key, value in moments.get(index, {}).items()
            },
            "scaler": {name: torch.tensor(value) for name, value in scaler.items()},
        }

    def restore(self, state: dict[str, dict[str, Tensor]]) -> None:
        if int(state["run"]["steps"]) != self.steps:
            raise ZooError("The data has changed in size since this run began, so it cannot go on.")
        self.step = int(state["run"]["step"])
        load_tensors(self.objective, state["weights"], "The run's state")
        for name, average in self.average.items():
            average.copy_(state["average"][name])
        index = {name: place for place, name in enumerate(self._names())}
        moments: dict[int, dict[str, Tensor]] = {}
        for path, tensor in state.get("optimizer", {}).items():
            name, _, key = path.partition("/")
            moments.setdefault(index[name], {})[key] = tensor
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        if self.accelerator.scaler and "scaler" in state:
            self.accelerator.scaler.load_state_dict(
                {name: value.item() for name, value in state["scaler"].items()}
            )

    def _names(self) -> list[str]:
        """The weights' names, in the optimiser's order."""
        names = {parameter: name for name, parameter in self.weights.items()}
        return [names[parameter] for group in self.optimizer.param_groups for parameter in group["params"]]
