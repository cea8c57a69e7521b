"""A fair race: outputs are compared first, then the contenders take turns."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from monodepth_zoo.errors import ZooError

Contender = Callable[[], Sequence[Tensor]]
MIN_ROUNDS = 3


@dataclass(frozen=True)
class Case:
    """`comparable` is False where the peers are other networks, whose outputs rightly differ."""

    what: str
    shape: str
    ours: Contender
    peers: dict[str, Contender]
    comparable: bool = True


@dataclass(frozen=True)
class Row:
    """Median times and peak tensor memory. `ratio` is the fastest peer's time over ours."""

    what: str
    shape: str
    ratio: float
    ms: float
    peak_mib: float
    peer: str
    peer_peak_mib: float
    peers_ms: dict[str, float]

    def cells(self) -> dict[str, Any]:
        ours = {
            "what": self.what,
            "shape": self.shape,
            "ratio": f"{self.ratio:.2f}x",
            "ms": self.ms,
            "MiB": self.peak_mib,
        }
        return {
            **ours,
            "best peer": self.peer,
            "its ms": self.peers_ms[self.peer],
            "its MiB": self.peer_peak_mib,
        }


def check_agreement(case: Case) -> None:
    """Also the warm-up, in which kernels and peers compile."""
    ours = case.ours()
    for name, peer in case.peers.items():
        theirs = peer()
        for mine, other in zip(ours, theirs, strict=True) if case.comparable else ():
            gap = (mine.float() - other.float()).norm() / other.float().norm().clamp(min=1e-12)
            if not gap <= (2e-3 if other.dtype == torch.float32 and other.is_cpu else 5e-2):
                raise ZooError(
                    f"{case.what} at {case.shape} differs from {name} by {gap:.2g}, so it was not timed."
                )


def _milliseconds(contender: Contender, device: torch.device) -> float:
    # A GPU's queue is kept full, as it is in use.
    repeats, wait = (
        (10, lambda: torch.cuda.synchronize(device)) if device.type == "cuda" else (1, lambda: None)
    )
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        contender()
    wait()
    return 1e3 * (time.perf_counter() - start) / repeats


def peak_mib(contender: Contender, device: torch.device) -> float:
    """The most tensor memory that one call holds beyond its inputs."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        contender()
        return (torch.cuda.max_memory_allocated(device) - before) / 2**20
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        contender()
    assert profile.kineto_results
    events = sorted(
        (e.start_ns(), e.nbytes()) for e in profile.kineto_results.events() if e.name() == "[memory]"
    )
    return torch.tensor([0, *(change for _, change in events)]).cumsum(0).max().item() / 2**20


def race(case: Case, device: torch.device, seconds: float) -> Row:
    check_agreement(case)
    contenders = [case.ours, *case.peers.values()]
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < MIN_ROUNDS or time.perf_counter() < deadline:
        rounds.append([_milliseconds(contender, device) for contender in contenders])
    ours, *theirs = map(statistics.median, zip(*rounds, strict=True))
    times = dict(zip(case.peers, theirs, strict=True))
    best = min(times, key=times.__getitem__)
    memory = peak_mib(case.ours, device), peak_mib(case.peers[best], device)
    return Row(case.what, case.shape, times[best] / ours, ours, memory[0], best, memory[1], times)
