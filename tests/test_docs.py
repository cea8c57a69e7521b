"""The code in the README, the docs and examples/ runs."""

import re
import runpy
import shlex
import sys

import numpy as np
import pytest
import typer
from support import ROOT, write_clip

from monodepth_zoo.cli import app
from monodepth_zoo.data.rendered import Shot
from monodepth_zoo.training.recipe import Recipe, load_recipe

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Shot(0).image().save("street.jpg")
    write_clip("drive.mp4", [Shot(0, frame, (48, 160)).image() for frame in range(4)])


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_a_pages_python_runs(page):
    names = {"__name__": "page"}
    for block in blocks(page, "python"):
        exec(block, names)
    assert len(names) > 2


def test_every_command_in_the_docs_parses():
    text = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", " ")
    commands = [
        shlex.split(line, comments=True)[1:]
        for line in text.splitlines()
        if line.startswith("monodepth-zoo ")
    ]
    assert len(commands) > 20
    for name, *arguments in commands:
        given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
        if name == "train" and not given["recipe"].endswith(".toml"):
            load_recipe(given["recipe"], given["overrides"] or ())


def test_the_docs_recipe_loads_and_every_field_is_described(tmp_path):
    page = ROOT / "docs/training.md"
    (tmp_path / "mine.toml").write_text(blocks(page, "toml")[0])
    assert load_recipe("mine.toml").model == "ift-bilateral-kitti"
    assert [
        field for field in Recipe.model_fields if f"`{field}`" not in page.read_text(encoding="utf-8")
    ] == []


def test_links_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []


EXAMPLES = {
    "depth/example.ply": ["predict.py"],
    "runs/single-image/model.safetensors": ["train_single_image.py --small"],
    "depth/fused.ply": [
        "train_fusion.py --small",
        "multi_view.py --model local-dir:runs/fusion",
        "multi_view.py",
    ],
    "depth/fine-tuned.mp4": ["fine_tune_video.py drive.mp4 --focal-px 93 --small"],
    "depth/small-net.jpg": ["add_model.py --small"],
}


def run_example(command, monkeypatch):
    monkeypatch.setattr(sys, "argv", command.split())
    runpy.run_path(str(ROOT / "examples" / sys.argv[0]), run_name="__main__")


@pytest.mark.parametrize("output", EXAMPLES)
def test_an_example_writes_its_output(output, tmp_path, monkeypatch):
    for command in EXAMPLES[output]:
        run_example(command, monkeypatch)
    assert (tmp_path / output).stat().st_size > 0


def test_the_onnx_example_gives_the_metres_of_predict(tiny, monkeypatch, capsys):
    np.save("image.npy", image := np.array(Shot(0, size=(48, 96)).image()))
    tiny.export_onnx("depth.onnx")
    expected = np.median(tiny.predict(image, focal_px=56).depth)
    monkeypatch.setitem(sys.modules, "torch", None)
    run_example("onnx_runtime.py depth.onnx image.npy --focal-px 56", monkeypatch)
    assert float(capsys.readouterr().out.split()[-2]) == pytest.approx(expected, abs=0.01)


def test_every_example_is_run():
    run = {command.split()[0] for commands in EXAMPLES.values() for command in commands}
    assert {path.name for path in (ROOT / "examples").glob("*.py")} == {*run, "onnx_runtime.py"}
