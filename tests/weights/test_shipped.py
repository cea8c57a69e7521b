"""The manifest's claims, checked against the files."""

import shlex
from dataclasses import asdict
from itertools import pairwise

import numpy as np
import pytest
from support import ROOT

import monodepth_zoo as zoo
from monodepth_zoo.data.datasets import Selection
from monodepth_zoo.evaluation.evaluate import samples_for
from monodepth_zoo.evaluation.pose_noise import evaluate_pose_noise
from monodepth_zoo.evaluation.protocols import PROTOCOLS
from monodepth_zoo.training.recipe import load_recipe
from monodepth_zoo.training.release import measure, with_generated_parts
from monodepth_zoo.weights import manifest

NAMES = zoo.list_models(pretrained=True)


def test_the_files_fit_the_size_budget():
    sizes = {file.name: file.stat().st_size for file in manifest.PACKAGED_FILES.iterdir()}
    assert sizes == {info.file: info.size for info in map(zoo.model_info, NAMES)}
    assert max(sizes.values()) <= 12 << 20 and sum(sizes.values()) <= 36 << 20


@pytest.mark.parametrize("name", NAMES)
def test_an_entry_describes_its_model_and_recipes(name):
    info, model = zoo.model_info(name), zoo.create_model(name, pretrained=True)
    assert (
        info.parameters == sum(parameter.numel() for parameter in model.parameters()) and not model.training
    )
    assert all(value for key, value in asdict(info.training).items() if key != "teacher")


def recipe_of(command):
    words = shlex.split(command)
    return load_recipe(words[2], [value for key, value in pairwise(words) if key == "--set"])


@pytest.mark.parametrize("name", NAMES)
def test_an_entrys_commands_make_all_that_they_use(name):
    training, made = zoo.model_info(name).training, {}  # The runs behind each model that exists so far.
    for command in training.commands:
        words = shlex.split(command)
        if words[1] == "release":
            runs = made[f"local-dir:{words[2]}"]
            made[runs[-1].model] = runs
            continue
        recipe = recipe_of(command)
        assert recipe.teacher is None or recipe.teacher in made
        earlier = [] if recipe.start in ("random", "swin", "backbone") else made[recipe.start]
        made[f"local-dir:{words[words.index('--out') + 1]}"] = [*earlier, recipe]
    assert sum(recipe.steps for recipe in made[name] if recipe.model == name) == training.steps


@pytest.mark.parametrize("name", NAMES)
def test_the_recorded_scores_are_what_the_file_scores(name, data):
    model = zoo.create_model(name, pretrained=True)
    for recorded in model.info.metrics:
        measured = measure(model, recorded, data)
        assert measured.frames == recorded.frames
        assert measured.scores == pytest.approx(recorded.scores, rel=5e-3, abs=5e-4)


@pytest.mark.parametrize(
    ("name", "split", "frames", "bound"),
    [
        ("ift-bilateral-kitti", "splits/val.txt", 32, 0.125),
        ("hrnet18-bilateral-kitti", "splits/val.txt", 32, 0.12),
        ("dinov2-bilateral-kitti", "splits/val.txt", 32, 0.105),
        ("dinov2-bilateral-general", None, 50, 0.11),
        ("depthmamba-fusion-ddad", "1", 6, 0.18),
    ],
)
def test_accuracy_does_not_fall_below_its_floor(name, split, frames, bound):
    first = zoo.model_info(name).metrics[0]
    assert (first.split, first.frames) == (split, frames) and first.scores["abs_rel"] <= bound


def test_sources_help_and_wrong_poses_do_no_harm(data):
    model, protocol = (
        zoo.create_model("depthmamba-fusion-kitti", pretrained=True),
        PROTOCOLS["kitti-multiview"],
    )
    frames = Selection(dataset="kitti", root="kitti", split="splits/val_multiview.txt")
    report = evaluate_pose_noise(model, samples_for(frames, protocol, True, data), protocol)
    assert report.single_view <= 0.17 and report.abs_rel["0.0%"] <= min(0.12, 0.85 * report.single_view)
    assert max(report.abs_rel.values()) <= 1.05 * report.single_view
    scores = model.info.metrics[0].scores
    assert scores["abs_rel_confident"] <= scores["abs_rel_unconfident"] / 2


def test_no_shipped_recipe_trains_on_a_validation_split():
    for info in map(zoo.model_info, NAMES):
        recipes = [recipe_of(c) for c in info.training.commands if c.split()[1] == "train"]
        trained_on = {(source.root, source.split) for recipe in recipes for source in recipe.data}
        assert not trained_on & {(measurement.root, measurement.split) for measurement in info.metrics}


@pytest.mark.parametrize("name", [name for name in NAMES if zoo.model_info(name).metric])
def test_a_zoomed_or_cut_frame_gives_the_same_metres(name, data):
    from PIL import Image

    model, ratios = zoo.create_model(name, pretrained=True), []
    for path in sorted((data / "kitti/2011_09_26").glob("*_00[3-9]?_sync/image_02/data/*"))[::4]:
        frame = Image.open(path)
        whole = model.predict(frame, focal_px=721.5).depth
        zoomed = model.predict(
            frame.crop((207, 62, 1035, 312)).resize((1242, 375)), focal_px=1.5 * 721.5
        ).depth
        cut = model.predict(frame.crop((371, 0, 871, 375)), focal_px=721.5).depth
        ratios.append(
            [np.median(zoomed[::3, ::3] / whole[62:312:2, 207:1035:2]), np.median(cut / whole[:, 371:871])]
        )
    assert np.median(ratios, axis=0) == pytest.approx([1, 1], abs=0.1)


@pytest.mark.parametrize("page", ["README.md", "docs/models.md"])
def test_the_docs_tables_come_from_the_manifest(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    assert "<!-- manifest:" in text and with_generated_parts(text) == text
