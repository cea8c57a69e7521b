import json
import math
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, TINY, python
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import monodepth_zoo as zoo
from monodepth_zoo.data.rendered import read_rendered
from monodepth_zoo.evaluation.evaluate import evaluate
from monodepth_zoo.evaluation.protocols import PROTOCOLS
from monodepth_zoo.training import supervised
from monodepth_zoo.training.learner import DivergedError
from monodepth_zoo.training.loop import train as train_in_any_precision
from monodepth_zoo.training.recipe import load_recipe
from monodepth_zoo.training.start import build_model
from monodepth_zoo.weights import manifest

SMALL = [
    "start=random", "steps=5", "batch_size=2", "learning_rate=3e-3", "encoder_rate=1",
    *(f"options.{key}={json.dumps(value)}" for key, value in TINY["ift"].items()),
    "spec={input_size=[48,160],focal_px=93}", "crops=[{size=[32,64]}]",
    'data=[{dataset="rendered",split="0-2"}]',
]  # fmt: skip


def recipe(*changes):
    return load_recipe("fine-tune", [*SMALL, *changes])


def train(*arguments, **options):
    return train_in_any_precision(*arguments, precision="no", **options)


def gap(first, second):
    first, second = (load_file(Path(folder, "model.safetensors")) for folder in (first, second))
    return max((first[name] - second[name]).abs().max().item() for name in first)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    train(recipe(), folder := tmp_path_factory.mktemp("unbroken"))
    return folder


def test_a_run_keeps_the_options_and_spec_of_the_model_that_it_starts_from(unbroken, tmp_path):
    start = zoo.create_model(f"local-dir:{shutil.copytree(unbroken, tmp_path / 'start')}")
    further = recipe(f"start=local-dir:{tmp_path / 'start'}", "options={}", "spec={}", "learning_rate=1e-9")
    assert train(further, tmp_path / "run", minutes=0) > 0
    shutil.rmtree(tmp_path / "start")  # Resuming needs only the run.
    assert train(further, tmp_path / "run", resume=True) == 0
    model = zoo.create_model(f"local-dir:{tmp_path / 'run'}")
    assert (model.options, model.spec) == (start.options, start.spec)
    assert gap(tmp_path / "run", unbroken) < 1e-6


def command(out):
    return ["train", "fine-tune", "--out", out, "--precision", "no", *(f"--set={change}" for change in SMALL)]


def test_training_learns_and_leaves_a_model_with_curves(tmp_path):
    train(recipe("steps=60", "crops=[{size=[48,160]}]", "learning_rate=1e-2"), tmp_path / "run")
    report = evaluate(
        zoo.create_model(f"local-dir:{tmp_path / 'run'}"), read_rendered([9]), PROTOCOLS["kitti"]
    )
    assert report.scores["abs_rel"] < 0.3  # One constant depth scores 0.45.
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    assert len(events.Scalars("loss/measured")) == 60 and events.Images("depth")


def test_a_time_budget_and_workers_change_no_weight(unbroken, tmp_path):
    assert train(recipe(), tmp_path / "run", minutes=0) == 4
    assert gap(tmp_path / "run", unbroken) > 1e-3
    assert train(recipe(), tmp_path / "run", resume=True, workers=0) == 0
    assert gap(tmp_path / "run", unbroken) == 0


def test_one_process_may_train_in_several_precisions(tmp_path):
    for precision in ("bf16", "no"):
        assert train_in_any_precision(recipe("steps=1"), tmp_path / precision, precision=precision) == 0


class Killed(BaseException):
    pass


@pytest.mark.parametrize("writes", range(9))
def test_a_kill_inside_any_write_resumes_to_the_same_weights(unbroken, tmp_path, monkeypatch, writes):
    replace, left = Path.replace, iter(range(writes))

    def dying(partial, target):
        if next(left, None) is None:  # What a kill leaves: half a file that nobody cleans up.
            partial.with_name(partial.name + "x").write_bytes(partial.read_bytes()[:100])
            raise Killed
        return replace(partial, target)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Path, "replace", dying)
        train(recipe(), tmp_path / "run", save_minutes=0)
    train(recipe(), tmp_path / "run", resume=True)
    assert gap(tmp_path / "run", unbroken) == 0 and not list((tmp_path / "run").glob(".partial*"))


def test_a_nan_loss_stops_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    train(recipe(), tmp_path / "run", minutes=0)
    shutil.copytree(tmp_path / "run", tmp_path / "good")
    monkeypatch.setattr(supervised, "masked_mean", lambda values, mask: values.mean((1, 2, 3)) * math.nan)
    with pytest.raises(DivergedError, match="NaN or infinite at step 2. Its last good checkpoint is kept"):
        train(recipe(), tmp_path / "run", resume=True, save_minutes=0)
    assert gap(tmp_path / "run", tmp_path / "good") == 0


def test_a_run_goes_on_by_its_own_recipe_when_none_is_named(unbroken, cli, tmp_path):
    train(recipe(), tmp_path / "run", minutes=0)
    assert "Name a recipe" in cli("train", "--out", tmp_path / "run")[2]
    assert "run.json" in cli("train", "--out", tmp_path / "absent", "--resume")[2]
    assert "Done" in cli("train", "--out", tmp_path / "run", "--resume", "--precision", "no")[1]
    assert gap(tmp_path / "run", unbroken) == 0


def test_a_run_never_overwrites_another(unbroken, cli):
    before = (unbroken / "state.safetensors").read_bytes()
    assert "is not empty" in cli(*command(unbroken))[2]
    assert "another seed" in cli(*command(unbroken), "--resume", "--set", "seed=1")[2]
    assert (unbroken / "state.safetensors").read_bytes() == before


def test_two_processes_give_the_weights_of_one(unbroken, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
    }
    shared |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}

    def launch(rank):
        return python(
            "-m",
            "monodepth_zoo",
            *command(tmp_path / "run"),
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank},
        )

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(launch, "01"))
    assert gap(tmp_path / "run", unbroken) < 2e-4


@pytest.mark.parametrize(("poses", "metric"), [("true", True), ("false", False)])
def test_only_known_poses_give_metres(tmp_path, poses, metric):
    objective = 'objective={kind="self-supervised",pose_pretrained=false}'
    train(recipe("steps=1", objective, "data.0.neighbours=[-1,1]", f"data.0.poses={poses}"), tmp_path / "run")
    assert zoo.create_model(f"local-dir:{tmp_path / 'run'}").spec.metric == metric


def test_during_the_pose_networks_head_start_the_model_stays_as_it_was(tmp_path):
    objective = 'objective={kind="self-supervised",pose_pretrained=false}'
    waiting = recipe("steps=2", "pose_head_start=0.5", objective, "data.0.neighbours=[-1,1]")
    build_model(waiting, tmp_path / "start").save_pretrained(tmp_path / "start")
    train(waiting, tmp_path / "run", minutes=0)
    assert gap(tmp_path / "run", tmp_path / "start") == 0
    train(waiting, tmp_path / "run", resume=True)
    assert gap(tmp_path / "run", tmp_path / "start") > 0


def test_releasing_a_run_ships_and_measures_its_fp16_file(unbroken, tmp_path, monkeypatch, cli):
    entry = json.loads(manifest.MANIFEST_PATH.read_text(encoding="utf-8"))["checkpoints"][
        "ift-bilateral-kitti"
    ]
    entry["metrics"] = [{**entry["metrics"][0], "dataset": "rendered", "root": "", "split": "8-9"}]
    (tmp_path / "weights_manifest.json").write_text(
        json.dumps({"checkpoints": {"ift-bilateral-kitti": entry}})
    )
    shutil.copy(ROOT / "README.md", tmp_path)
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    monkeypatch.setattr(manifest, "MANIFEST_PATH", tmp_path / "weights_manifest.json")
    monkeypatch.setattr(manifest, "PACKAGED_FILES", tmp_path / "files")
    assert cli("release", unbroken)[0] == 0
    model = zoo.create_model("ift-bilateral-kitti", pretrained=True)
    score = evaluate(model, read_rendered([8, 9]), PROTOCOLS["kitti"]).scores["abs_rel"]
    assert model.info.metrics[0].scores["abs_rel"] == round(score, 4) and f"{round(score, 4):.3f}" in (
        tmp_path / "README.md"
    ).read_text("utf-8")
    assert {tensor.dtype for tensor in load_file(tmp_path / "files" / model.info.file).values()} == {
        torch.float16
    }
