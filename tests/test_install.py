"""The package as users get it: from a wheel, from a git URL, and through torch.hub."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from support import ROOT, python, relative_gap

THREE_LINES = """
import monodepth_zoo as zoo
model = zoo.create_model("ift-bilateral-kitti", pretrained=True)
model.predict("street.png").save("depth.npy")
print(zoo.__file__)
"""
EXTRAS = [
    "triton",
    "accelerate",
    "pydantic",
    "cv2",
    "av",
    "onnx",
    "onnxscript",
    "pillow_heif",
    "scipy",
    "matplotlib",
]
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def without(modules):
    return f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of what a clone would hold, so that a file that git ignores cannot help."""
    folder = tmp_path_factory.mktemp("clone")
    listed = subprocess.check_output(
        ["git", "ls-files", "--cached", "--others", "--exclude-standard"], cwd=ROOT, text=True
    )
    for name in filter(lambda name: (ROOT / name).exists(), listed.splitlines()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def expected(ift, street, tmp_path):
    street.save(tmp_path / "street.png")
    return ift.predict(street).depth


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_three_lines_work_offline_without_triton_or_extras(clone, expected, tmp_path, source):
    package = f"git+{clone.as_uri()}"
    if source == "wheel":
        python("-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", clone)
        (package,) = (tmp_path / "dist").glob("*.whl")
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        tmp_path / "site",
        package,
    )
    env = os.environ | OFFLINE | {"PYTHONPATH": str(tmp_path / "site")}
    assert python("-c", without(EXTRAS) + THREE_LINES, cwd=tmp_path, env=env).startswith(
        str(tmp_path / "site")
    )
    assert relative_gap(np.load(tmp_path / "depth.npy"), expected).max() < 1e-4
    assert (tmp_path / "site/monodepth_zoo/training/recipes/video.toml").exists()


def test_torch_hub_needs_neither_an_install_nor_numba(clone, expected, tmp_path):
    script = f"""
import sys, warnings, torch
with warnings.catch_warnings(record=True) as notices:
    warnings.simplefilter("always")
    for name in ("ift-bilateral-kitti", "ift_bilateral_kitti"):
        model = torch.hub.load({str(clone)!r}, name, source="local", pretrained=True)
        model.predict("street.png").save("depth.npy")
print(sys.modules["monodepth_zoo"].__file__, sum("numba" in str(notice.message) for notice in notices))
"""
    hidden = without([*EXTRAS, "numba", "llvmlite", "timm", "typer"])
    origin, notices = python("-c", hidden + script, cwd=tmp_path, env=os.environ | OFFLINE).split()
    assert origin.startswith(str(clone)) and notices == "1"
    assert relative_gap(np.load(tmp_path / "depth.npy"), expected).max() < 1e-3
