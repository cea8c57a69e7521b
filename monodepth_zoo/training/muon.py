"""Muon (Jordan et al., 2024), which learns far more than AdamW from each step of a short run.

PyTorch's and timm's versions always compute in bf16, which a CPU without it emulates a hundred times slower.
"""

from typing import Any

import torch
from torch import Tensor

MOMENTUM, ITERATIONS = 0.9, 5
QUINTIC = (3.4445, -4.775, 2.0315)  # Each iteration maps singular values by this odd polynomial.
ADAM_RMS = 0.2  # The size of a typical AdamW update, so that one learning rate serves both.


def is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= 8


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with all its singular values brought near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = QUINTIC
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for the matrices in groups marked `matrices`, and AdamW for the rest."""

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, foreach=True)
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"] if group["matrices"] else ():
                if parameter.grad is None or not is_matrix(parameter):
                    continue
                state = self.state[parameter]
                if not state:  # AdamW's loader expects a step in every state.
                    state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(parameter))
                ahead = parameter.grad.lerp_(state["momentum"].lerp_(parameter.grad, 1 - MOMENTUM), MOMENTUM)
                update = orthogonalised(ahead.flatten(1).to(self.dtype))
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                size = group["lr"] * ADAM_RMS * max(update.shape) ** 0.5
                parameter.sub_(update.reshape(parameter.shape), alpha=size)
                parameter.grad = None  # AdamW then leaves it alone.
        return super().step(closure)
