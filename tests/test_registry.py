import dataclasses

import pytest
import torch
from support import python

import monodepth_zoo as zoo
from monodepth_zoo import registry


def test_names_are_sorted_and_filtered():
    assert zoo.list_models() == sorted(registry.BUILT_IN)
    assert zoo.list_models("depthmamba_*") == ["depthmamba-fusion-ddad", "depthmamba-fusion-kitti"]
    assert "ift-bilateral-kitti" in zoo.list_models(pretrained=True)


@pytest.mark.parametrize("function", [zoo.create_model, zoo.model_info])
@pytest.mark.parametrize("typed", ["ift-bilaterl-kiti", "ift", "IFT_kitti"])
def test_an_unknown_name_suggests_the_nearest(function, typed):
    with pytest.raises(zoo.InputError, match="Did you mean ift-bilateral-kitti"):
        function(typed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 8}, "Did you mean widths"),
        ({"widths": [8, 8]}, "list of 6"),
        ({"depths": [1, 1, 1, 1, 1, -1]}, "from 0 to 32"),
        ({"device": "gpu"}, "device 'gpu'"),
        ({"weights": "."}, "pretrained=True"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(zoo.InputError, match=message):
        zoo.create_model("ift-bilateral-kitti", **options)


def test_info_is_frozen_and_shares_nothing():
    info = zoo.model_info("ift_bilateral_kitti")
    with pytest.raises(dataclasses.FrozenInstanceError):
        info.size = 0
    info.options.clear()
    assert zoo.model_info("ift-bilateral-kitti").options


def test_a_users_builder_gets_predict_and_saving(tmp_path, street):
    class Wall(zoo.DepthModel):
        def __init__(self, metres):
            super().__init__()
            self.metres = torch.nn.Parameter(torch.tensor(metres))

        def forward(self, images):
            return {"depth": self.metres.expand_as(images[:, :1])}

    @zoo.register_model
    def my_wall(metres=5.0):
        return Wall(metres)

    zoo.create_model("my-wall", metres=7.0).save_pretrained(tmp_path / "wall")
    assert zoo.create_model(f"local-dir:{tmp_path / 'wall'}").predict(street).depth == pytest.approx(7)
    with pytest.raises(zoo.CheckpointError, match="no pretrained weights"):
        zoo.create_model("my-wall", pretrained=True)
    my_wall.__name__ = "ift_bilateral_kitti"
    with pytest.raises(zoo.InputError, match="built-in"):
        zoo.register_model(my_wall)


def test_importing_and_listing_load_nothing_heavy():
    script = (
        "import sys; from monodepth_zoo.cli import main; main(['list']); main(['--help'])\n"
        "print('loaded:', *{'torch', 'timm', 'triton', 'numba', 'numpy', 'monodepth_zoo.training'}"
        " & set(sys.modules))"
    )
    assert python("-c", script).splitlines()[-1] == "loaded:"
