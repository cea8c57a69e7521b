"""Every recipe, and every row of the papers' ablations, takes a few real steps at a small size."""

import json
import re

import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, TINY

from monodepth_zoo.data.rendered import Shot
from monodepth_zoo.inference.predict import to_tensor
from monodepth_zoo.models.bilateral import normalise
from monodepth_zoo.training import swin_start
from monodepth_zoo.training.loop import train
from monodepth_zoo.training.recipe import list_recipes, load_recipe

# The docs' table of ablations: a recipe and its overrides on each row.
ABLATIONS = [
    (name, tuple(re.findall(r"--set (\S+?)(?=[ `])", row)))
    for name, row in re.findall(
        r"^\| `([\w-]+-paper)` \|(.*--set.*)$", (ROOT / "docs/papers.md").read_text("utf-8"), re.MULTILINE
    )
]


def shrunk(name, overrides=()):
    """The recipe with rendered scenes for its data, and two small steps."""
    recipe = load_recipe(name, overrides)
    family = recipe.model.partition("-")[0]
    changes = [
        "steps=2",
        "batch_size=1",
        "validation=none",
        "crops=[{size=[64,96]}]",
        "spec.input_size=[64,192]",
        "spec.focal_px=111",
    ]
    for index in range(len(recipe.data)):
        fields = ("dataset=rendered", "split=0-0", "only=all", "size=none")
        changes += [f"data.{index}.{field}" for field in fields]
    if recipe.start == "random":
        changes += [f"options.{key}={json.dumps(value)}" for key, value in TINY[family].items()]
    elif recipe.start.startswith("local-dir:"):
        changes.append("start=pretrained")
    if recipe.teacher:
        changes.append("teacher=ift-bilateral-kitti")
    if overrides and recipe.objective.kind == "self-supervised":
        changes.append("data.0.poses=true")  # The plain recipe has tried the pose network.
    return load_recipe(name, [*overrides, *changes])


def test_the_docs_list_every_ablation():
    assert len(ABLATIONS) == 11


@pytest.mark.parametrize(("name", "overrides"), [*((name, ()) for name in list_recipes()), *ABLATIONS])
def test_a_recipe_trains(name, overrides, tmp_path):
    recipe = shrunk(name, overrides)
    assert train(recipe, tmp_path / "run", precision="no") == 0
    state = load_file(tmp_path / "run/state.safetensors")
    moments = [
        key for key in state if key.startswith("optimizer/model.") and key.endswith(("exp_avg", "momentum"))
    ]
    assert any(state[key].any() for key in moments if "encoder." in key or "encoder" in recipe.frozen)
    assert all(tensor.isfinite().all() for tensor in state.values())
    assert json.loads((tmp_path / "run/config.json").read_text())["model"] == recipe.model


def test_the_swin_that_the_ift_imitates_is_timms():
    import numpy as np
    import timm

    tensors = swin_start.backbone_tensors(swin_start.SWIN_TINY)
    theirs = timm.create_model("swin_tiny_patch4_window7_224.ms_in1k", pretrained=True).eval()
    images = normalise(to_tensor([np.array(Shot(0, size=(224, 224)).image())]))
    with torch.no_grad():
        x = images.permute(0, 2, 3, 1)
        for stage in range(3):
            x = swin_start._swin_entry(tensors, stage, x)
            for index in range(swin_start.SWIN_DEPTHS[stage]):
                x = swin_start._swin_block(tensors, stage, index)(x)
        torch.testing.assert_close(x, theirs.layers[:3](theirs.patch_embed(images)), atol=1e-2, rtol=1e-3)
