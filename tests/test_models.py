"""One sweep over the registry: a model is tested by being registered."""

import ctypes
import platform

import numpy as np
import pytest
import torch
from support import TINY, randomised, relative_gap

import monodepth_zoo as zoo
from monodepth_zoo.models.bilateral import BilateralAttention, upsample


@pytest.fixture(scope="module", params=zoo.list_models())
def model(request):
    torch.manual_seed(0)
    return randomised(zoo.create_model(request.param))


def test_forward_takes_any_size_and_keeps_examples_apart(model):
    images = torch.rand(2, 3, 45, 70)
    with torch.no_grad():
        depth, alone = model(images)["depth"], model(images[1:])["depth"]
    near, far = model.spec.depth_range
    assert depth.shape == (2, 1, 45, 70)
    assert near * 0.999 <= depth.min() < depth.max() <= far * 1.001
    torch.testing.assert_close(depth[1:], alone, rtol=1e-3, atol=0)


def test_every_trainable_weight_gets_a_gradient(model):
    images, views = torch.rand(2, 3, 64, 96), {}
    if model.multi_view:
        views = {
            "sources": [images.roll(2, 3)],
            "intrinsics": torch.tensor([[300.0, 0, 48], [0, 300, 32], [0, 0, 1]]).expand(2, 2, 3, 3),
            "source_from_target": (torch.eye(4) + 0.1 * torch.eye(4)[0, :, None] * torch.eye(4)[3]).expand(
                2, 1, 4, 4
            ),
        }
    output = model.train()(images, **views)
    model.eval()
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    gradients = torch.autograd.grad(
        sum(value.mean() for value in output.values()), list(weights.values()), allow_unused=True
    )
    assert [
        name
        for name, grad in zip(weights, gradients, strict=True)
        if grad is None or not grad.isfinite().all()
    ] == []


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's mallopt")
@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="needs a CPU with bf16")
def test_bf16_gradients_read_no_uninitialised_memory():
    model, images = zoo.create_model("depthmamba-fusion-kitti").train(), torch.rand(2, 3, 144, 320)
    cameras = torch.tensor([[300.0, 0, 80], [0, 300, 48], [0, 0, 1]]).expand(2, 2, 3, 3)
    motion = torch.eye(4).repeat(2, 1, 1, 1)
    motion[..., 2, 3] = 2
    mallopt, perturb = ctypes.CDLL(None).mallopt, -6
    mallopt(perturb, 256)  # Fills fresh memory with NaN.
    try:
        with torch.autocast("cpu", torch.bfloat16):
            output = model(images, [images], cameras, motion)
        sum(value.float().mean() for value in output.values()).backward()
    finally:
        mallopt(perturb, 0)
    assert [name for name, weight in model.named_parameters() if not weight.grad.isfinite().all()] == []


def test_a_saved_model_predicts_the_same(model, street, tmp_path):
    model.spec = zoo.ModelSpec((64, 128), model.spec.size_multiple, 74, model.spec.depth_range)
    result = model.predict(street)
    assert result.depth.shape == (192, 640) and result.depth.dtype == np.float32
    assert (result.confidence is not None) == model.multi_view
    loaded = zoo.create_model(f"local-dir:{model.save_pretrained(tmp_path / 'saved')}")
    assert not loaded.training and loaded.spec == model.spec
    assert relative_gap(loaded.predict(street).depth, result.depth).max() < 1e-6


@pytest.mark.parametrize(("name", "millions"), [("ift-bilateral-kitti", 4), ("depthmamba-fusion-kitti", 3.5)])
def test_default_sizes(name, millions):
    assert sum(p.numel() for p in zoo.create_model(name).parameters()) == pytest.approx(
        millions * 1e6, rel=0.1
    )


def test_hrnets_updates_start_at_zero_and_leave_its_backbone_frozen():
    plain, adapted = (zoo.create_model("hrnet18-bilateral-kitti", rank=rank).eval() for rank in (0, 4))
    assert not adapted.load_state_dict(plain.state_dict(), strict=False).unexpected_keys
    images = torch.rand(1, 3, 32, 64)
    torch.testing.assert_close(adapted.encoder(images), plain.encoder(images))
    learning = {name for name, p in adapted.encoder.named_parameters() if p.requires_grad}
    assert learning == adapted.encoder.state_dict().keys() - plain.encoder.state_dict().keys() != set()


def test_each_stage_hands_over_its_input_and_every_block():
    pyramid = zoo.create_model("ift-bilateral-kitti").encoder(torch.rand(1, 3, 64, 96))
    assert [level.shape[1:] for level in pyramid] == [
        (3 * 4, 64, 96), (3 * 16, 32, 48), (3 * 48, 16, 24), (3 * 96, 8, 12),
        (7 * 192, 4, 6), (3 * 288, 2, 3),
    ]  # fmt: skip


def test_bilateral_attention_is_the_published_formula():
    level, high, low = BilateralAttention(5, 6, 4), torch.randn(1, 5, 3, 4), torch.randn(1, 6, 6, 8)
    (key_high, value_high), (key_low, value_low) = (
        level.high(upsample(high, (6, 8))).split(4, 1),
        level.low(low).split(4, 1),
    )
    joined = key_high.tanh() * value_high + key_low.sigmoid() * value_low
    torch.testing.assert_close(level(high, low), joined + level.refine(joined).relu())


@pytest.mark.parametrize("family", ["ift-bilateral-kitti", "depthmamba-fusion-kitti"])
def test_kernels_autocast_and_whole_graph_compilation_agree_with_the_reference(family):
    model, images = (
        randomised(zoo.create_model(family, **TINY[family.partition("-")[0]])),
        torch.rand(1, 3, 32, 48),
    )
    with torch.no_grad():
        with zoo.ops.use_backend("reference"):
            expected = model(images)["depth"]
        torch.testing.assert_close(model(images)["depth"], expected, rtol=1e-4, atol=0)
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(compiled(images)["depth"], expected, rtol=1e-4, atol=0)
        with torch.autocast("cpu", torch.bfloat16):
            torch.testing.assert_close(model(images)["depth"], expected, rtol=0.1, atol=0)
