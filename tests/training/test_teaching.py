"""What the shipped recipes add to plain supervision: Muon, a teacher's hints, and mixed sources."""

import numpy as np
import pytest
import torch

from monodepth_zoo import ModelSpec
from monodepth_zoo.data.datasets import read_samples
from monodepth_zoo.data.rendered import DDAD_MOUNTS, read_rendered
from monodepth_zoo.errors import InputError
from monodepth_zoo.geometry.poses import relative
from monodepth_zoo.training.batches import Batches
from monodepth_zoo.training.caching import MemoryCache
from monodepth_zoo.training.corpus import Item
from monodepth_zoo.training.examples import make_example
from monodepth_zoo.training.muon import Muon, orthogonalised
from monodepth_zoo.training.recipe import Crop, Source, load_recipe

SOURCE = Source(dataset="rendered", poses=True)


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_orthogonalising_keeps_directions_and_evens_their_sizes(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    sizes = left.T @ orthogonalised(left * torch.logspace(0, 2, 16) @ right) @ right.T
    assert sizes.diag().min() > 0.6 and sizes.diag().max() < 1.25
    torch.testing.assert_close(sizes, sizes.diag().diag(), atol=1e-3, rtol=0)


def test_muon_fits_a_layer_and_leaves_its_bias_to_adamw():
    layer, truth, x = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8), torch.randn(64, 8)
    optimiser = Muon([{"params": layer.parameters(), "lr": 0.02, "matrices": True}], torch.float32)
    for _ in range(150):
        optimiser.zero_grad()
        (loss := (layer(x) - truth(x).detach()).square().mean()).backward()
        optimiser.step()
    assert loss < 1e-3
    assert "momentum" in optimiser.state[layer.weight] and "exp_avg" in optimiser.state[layer.bias]


@pytest.mark.parametrize("mirror", [0, 1])
def test_hints_are_cut_and_mirrored_with_their_picture(tmp_path, mirror):
    sample = read_rendered([4])[0]
    np.save(tmp_path / "hints.npy", np.asarray(sample.view.load()).transpose(2, 0, 1) / 255)
    item = Item(sample, SOURCE, hints=tmp_path / "hints.npy")
    batch = make_example(
        item, Crop(size=(128, 320), zoom=(1.3, 1.3), mirror=mirror), ModelSpec(), np.random.default_rng(0)
    )
    assert (
        batch.hints - torch.nn.functional.avg_pool2d(batch.plain_images[:, 0, :, 7:, 7:], 2, 16)
    ).abs().mean() < 0.01


def test_samples_with_fewer_sources_share_a_batch():
    items = [Item(read_rendered([0], offsets, (48, 160))[0], SOURCE) for offsets in ((1,), (-1, 1))]
    batch = Batches(items, load_recipe("fine-tune", ["batch_size=2", "crops=[{size=[32,64]}]"]), ModelSpec())[
        0
    ]
    assert batch.images.shape == (2, 3, 3, 32, 64) and sorted(batch.posed.sum(1).tolist()) == [1, 2]


def test_the_memory_cache_stops_at_its_limit():
    cache = MemoryCache(room=4 * 48 * 160)
    first, second = map(cache.wrap, read_rendered([0, 1], size=(48, 160)))
    assert first.view.load() is first.view.load() and second.view.load() is not second.view.load()


def test_suburbs_are_deeper_than_streets_and_come_in_any_size():
    def middle_rows(suburb):
        scenes = Source(dataset="rendered", split="0-3", cameras=("CAMERA_06",), suburb=suburb, size=(40, 64))
        depths = np.array([sample.depth() for sample in read_samples(scenes)])
        assert depths.shape == (4, 40, 64)
        return np.median(depths[:, 14:18])

    assert middle_rows(suburb=True) > 1.5 * middle_rows(suburb=False)
    with pytest.raises(InputError, match="from 8 to 4096"):
        read_samples(Source(dataset="rendered", size=(40, 10**6)))


def test_ddads_cameras_look_all_around():
    samples = read_rendered(range(6), (1,), names=list(DDAD_MOUNTS))
    travel = np.array(
        [relative(s.view.world_from_camera, s.neighbours[0].world_from_camera)[:3, 3] for s in samples]
    )
    yaws = np.degrees(np.arctan2(-travel[:, 0], travel[:, 2]))
    assert np.abs((yaws - [0, -53, 53, -124, 124, 180] + 180) % 360 - 180).max() < 8
