import itertools
import math

import pytest
import torch
from ops_support import (
    BACKENDS,
    HALF_PRECISION,
    KERNELS,
    Case,
    assert_all_close,
    assert_matches_reference,
    run,
    sweep_case,
    sweep_geometry,
)

from monodepth_zoo import ops

OPTIONS = {
    "shared planes": {},
    "planes per pixel": {"dense": True, "planes": 9, "batch": 1},
    "odd groups": {"channels": 18, "groups": 3, "source_sizes": ((4, 5), (12, 19), (7, 11))},
    "thin sources": {"source_sizes": ((1, 6), (5, 1), (1, 1))},
    "one pixel": {"size": (1, 1), "source_sizes": ((3, 3),), "planes": 1},
    "many groups": {"channels": 72, "groups": 72, "batch": 1, "size": (3, 7), "planes": 2},
}


def sweep(backend, target, sources, projections, depths, groups=1):
    def function(target, projections, depths, *sources):
        return ops.plane_sweep(target, sources, projections, depths, groups)

    return ops.CostVolumes(
        *run(backend, Case(function, [target, projections, depths, *sources]), backward=False)
    )


def sample(source, u, v):
    height, width, _ = source.shape
    corners = itertools.product((math.floor(v), math.floor(v) + 1), (math.floor(u), math.floor(u) + 1))
    return sum(
        (1 - abs(u - x)) * (1 - abs(v - y)) * source[min(max(y, 0), height - 1), min(max(x, 0), width - 1)]
        for y, x in corners
    )


def test_reference_matches_the_definition():
    size, source_sizes = (5, 6), ((5, 6), (7, 4))
    target, *sources = sweep_case(2, size, source_sizes).to(torch.float64).tensors
    projections, depths = (x.double() for x in sweep_geometry(2, size, source_sizes, 3, dense=True))
    volumes = sweep("reference", target, sources, projections, depths, groups=4)
    assert volumes.seen.unique().tolist() == [0, 1, 2]
    for cell in itertools.product(*map(range, depths.shape)):
        (image, _, y, x), depth, warped = cell, depths[cell].item(), []
        for source, projection in zip(sources, projections[image], strict=True):
            uz, vz, z = (projection @ projection.new_tensor([x * depth, y * depth, depth, 1])).tolist()
            if z > 0 and -0.5 <= uz / z <= source.shape[2] - 0.5 and -0.5 <= vz / z <= source.shape[1] - 0.5:
                warped.append(sample(source[image], uz / z, vz / z))
        feature = target[image, y, x]
        correlation = (feature * sum(warped) / max(len(warped), 1)).view(4, 2).mean(1)
        assert volumes.seen[cell] == len(warped)
        torch.testing.assert_close(volumes.correlation[cell], correlation)
        torch.testing.assert_close(
            volumes.variance[cell], torch.stack([feature, *warped]).var(0, correction=0)
        )


@pytest.mark.parametrize("backend", KERNELS)
@pytest.mark.parametrize("name", OPTIONS)
def test_kernel_matches_reference(backend, name):
    assert_matches_reference(backend, sweep_case(**OPTIONS[name]))


@pytest.mark.parametrize(("backend", "dtype"), HALF_PRECISION)
def test_half_precision(backend, dtype):
    assert_matches_reference(backend, sweep_case(batch=1), dtype)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_textured_wall_matches_best_at_its_depth(backend):
    depths, wall = torch.tensor([[2.0, 3.0, 4.0, 6.0, 12.0]]), 4.0

    def camera(focal, height, width, position):
        """Intrinsics and picture of a camera that looks along z."""
        K = torch.tensor([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        v, u = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        rays = torch.stack([u, v, torch.ones_like(u)], -1).float() @ K.inverse().T
        points = position + rays * (wall - position[2])
        phases = points[..., :2] @ torch.tensor([[2.0, 0.5, 1.3, -1.0], [0.3, 2.0, -1.1, 0.6]])
        return K, torch.cat([phases.sin(), phases.cos()], -1)[None]

    K_target, target = camera(20.0, 8, 12, torch.zeros(3))
    positions = torch.tensor([[0.5, 0.0, 0.0], [-0.4, 0.2, -0.5]])
    views = [camera(20.0, 14, 20, positions[0]), camera(30.0, 18, 26, positions[1])]
    projections = torch.stack(
        [
            K @ torch.cat([K_target.inverse(), -at[:, None]], 1)
            for (K, _), at in zip(views, positions, strict=True)
        ]
    )
    volumes = sweep(backend, target, [picture for _, picture in views], projections[None], depths, groups=4)
    assert (volumes.seen[:, 2] == 2).all()
    assert (volumes.variance.sum(-1).masked_fill(volumes.seen == 0, torch.inf).argmin(1) == 2).all()
    assert volumes.variance[:, 2].max() < 1e-3


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_source_order_and_blind_sources_change_nothing(backend):
    sizes = ((7, 11), (9, 6))
    target, first, second = sweep_case(1, (7, 11), sizes).tensors
    projections, depths = sweep_geometry(1, (7, 11), sizes, 2, dense=False)
    behind = -torch.eye(3, 4)  # Projects every pixel onto itself, from behind.
    blind = torch.stack([behind, torch.zeros(3, 4), torch.full((3, 4), torch.nan)])[None]
    expected = sweep(backend, target, [first, second], projections, depths, 4)
    sources = [second, first, first, first, first]
    actual = sweep(backend, target, sources, torch.cat([projections.flip(1), blind], 1), depths, 4)
    assert_all_close(actual, expected, 1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_standing_camera_sees_every_pixel_unchanged(backend):
    target = sweep_case(batch=1).tensors[0] + 100
    volumes = sweep(backend, target, [target], torch.eye(3, 4)[None, None], torch.tensor([[0.7, 80.0]]), 4)
    assert (volumes.seen == 1).all()
    assert 0 <= volumes.variance.min() <= volumes.variance.max() < 1e-8


@pytest.mark.parametrize("backend", KERNELS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_gradients_keep_their_precision_at_any_scale_and_show_overflow(backend):
    case = sweep_case(batch=1, planes=2)

    def gradients(backend, factor):
        return run(backend, Case(lambda *x: [out * factor for out in case.function(*x)], case.tensors))[3:]

    expected = gradients("reference", 1.0)
    for factor in (1e-15, 1e15):
        assert_all_close([grad / factor for grad in gradients(backend, factor)], expected)
    assert not any(grad.isfinite().all() for grad in gradients(backend, math.inf))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"target": torch.zeros(4, 5, 8)}, ValueError, "target must have shape"),
        ({"sources": []}, ValueError, "sources must hold at least one"),
        ({"sources": torch.zeros(1, 4, 5, 8)}, TypeError, "sources must be a list"),
        ({"sources": [torch.zeros(1, 4, 5, 6)]}, ValueError, r"sources\[0\] must have shape \[1, h, w, 8\]"),
        ({"projections": torch.zeros(1, 2, 3, 4)}, ValueError, r"projections must have shape \[1, 1, 3, 4\]"),
        ({"depths": torch.ones(3)}, ValueError, r"depths must have shape \[1, planes\]"),
        ({"depths": torch.ones(1, 3, 5, 4)}, ValueError, r"depths must have shape \[1, planes, 4, 5\]"),
        ({"depths": torch.ones(1, 3, requires_grad=True)}, ValueError, r"pass depths.detach\(\)"),
        ({"groups": 3}, ValueError, "groups must divide the 8 channels"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    features = torch.zeros(1, 4, 5, 8)
    arguments = {"target": features, "sources": [features], "projections": torch.zeros(1, 1, 3, 4)}
    with pytest.raises(error, match=message):
        ops.plane_sweep(**{**arguments, "depths": torch.ones(1, 3), **change})
