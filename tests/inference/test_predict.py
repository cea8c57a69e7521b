import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import relative_gap

import monodepth_zoo as zoo
from monodepth_zoo.geometry import cameras


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize("size", [(16, 16), (1, 1), (900, 400), (100, 4000), (375, 1242)])
def test_any_shape_gives_finite_depth_of_its_size(ift, size):
    result = ift.predict(noise(*size))
    assert result.depth.shape == size and np.isfinite(result.depth).all() and result.depth.min() > 0
    assert not result.metric and result.confidence is None


@given(st.integers(100, 8000), st.floats(0.25, 4), st.none() | st.floats(50, 20000))
def test_images_keep_their_aspect_ratio_and_cost(height, aspect, focal_px):
    size = height, round(height * aspect)
    rows, columns = zoo.ModelSpec().size_for(size, focal_px)
    assert columns / rows == pytest.approx(size[1] / size[0], rel=0.07)
    assert 0.36 < rows * columns / (192 * 640) < 2.1


def test_a_focal_length_gives_metres_that_follow_it(tiny, street):
    """Past what resizing makes up for, the network sees the same pixels and only the factor differs."""
    long, longer = (
        tiny.predict(street, focal_px=2000),
        tiny.predict(street, intrinsics=cameras.centred(4000, (192, 640))),
    )
    assert long.metric and longer.metric and longer.sky_depth == pytest.approx(2 * long.sky_depth)
    assert relative_gap(longer.depth, 2 * long.depth).max() < 1e-5
    tiny.spec = zoo.ModelSpec(metric=False)
    assert not tiny.predict(street, focal_px=400).metric


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"focal_px": 0}, "focal_px must be a positive"),
        ({"focal_px": float("nan")}, "focal_px must be a positive"),
        ({"focal_px": 26}, "not in millimetres"),
        ({"intrinsics": cameras.pinhole(0.58, 1.92, 0.5, 0.5)}, "normalised"),
        ({"intrinsics": cameras.centred(400, (192, 640)).T}, "transposed"),
        ({"intrinsics": np.eye(4)}, "3×3"),
        ({"focal_px": 400, "intrinsics": np.eye(3)}, "not both"),
        ({"sources": [noise(8, 8)]}, "takes no sources"),
    ],
)
def test_bad_arguments_are_named(tiny, street, arguments, message):
    with pytest.raises(zoo.InputError, match=message):
        tiny.predict(street, **arguments)


def test_predict_leaves_each_modules_mode_alone(tiny, street):
    expected = tiny.predict(street).depth
    tiny.train().encoder.eval()
    assert np.array_equal(tiny.predict(street).depth, expected)
    assert tiny.training and tiny.decoder.training and not tiny.encoder.training


@pytest.mark.parametrize("batch_size", [None, 3])
def test_many_equals_one_by_one(tiny, batch_size):
    images = [
        noise(*size, seed) for seed, size in enumerate([(30, 60)] * 4 + [(50, 20), (60, 120), (30, 60)])
    ]
    for image, result in zip(
        images, tiny.predict_many(images, focal_px=40, batch_size=batch_size), strict=True
    ):
        assert (
            result.metric and relative_gap(result.depth, tiny.predict(image, focal_px=40).depth).max() < 1e-4
        )
        assert torch.is_grad_enabled()


def test_many_streams_and_copes_with_a_reused_buffer(tiny):
    buffer, taken = noise(30, 60), []

    def camera():
        for seed in itertools.count():
            taken.append(seed)
            buffer[:] = noise(30, 60, seed)
            yield buffer

    for seed, result in zip(range(5), tiny.predict_many(camera()), strict=False):
        assert np.array_equal(result.image, noise(30, 60, seed))
    assert len(taken) < 9


def test_many_yields_what_came_before_a_bad_image(tiny, street):
    results = tiny.predict_many([street, street, "missing.jpg"], batch_size=8)
    assert len(list(itertools.islice(results, 2))) == 2
    with pytest.raises(zoo.InputError, match="missing.jpg"):
        next(results)
    with pytest.raises(zoo.InputError, match="use predict"):
        tiny.predict_many("street.jpg")


def test_threads_share_one_model(tiny):
    images = [noise(30, 60, seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(tiny.predict, images))
    assert all(
        np.allclose(r.depth, tiny.predict(image).depth) for r, image in zip(results, images, strict=True)
    )
