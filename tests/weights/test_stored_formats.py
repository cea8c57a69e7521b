"""What a release wrote must open in every later one. Never rewrite the folders in tests/stored."""

import shutil

import numpy as np
import pytest
from support import ROOT, relative_gap

import monodepth_zoo as zoo
from monodepth_zoo.training.loop import train
from monodepth_zoo.training.run_folder import read_recipe

RUNS = sorted((ROOT / "tests/stored").iterdir())


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_stored_run_predicts_as_it_did_and_goes_on(run, tmp_path):
    image = np.indices((24, 48, 3)).prod(0).astype(np.uint8)
    depth = zoo.create_model(f"local-dir:{run}").predict(image, focal_px=28).depth
    assert relative_gap(depth, np.load(run / "depth.npy")).max() < 1e-3
    assert train(read_recipe(run), shutil.copytree(run, tmp_path / "run"), resume=True, precision="no") == 0
