import numpy as np
import onnxruntime
import pytest
import torch
from support import ROOT, TINY, relative_gap

import monodepth_zoo as zoo
from monodepth_zoo.data.rendered import Shot
from monodepth_zoo.inference.predict import to_tensor


@pytest.mark.parametrize("name", zoo.list_models("*bilateral*", pretrained=True))
def test_onnx_runtime_agrees_with_pytorch(cli, tmp_path, name):
    assert cli("export", name, "--out", path := tmp_path / "depth.onnx", "--size", "210x98")[0] == 0
    images, session = (
        to_tensor([np.array(Shot(1, size=(98, 210)).image())]),
        onnxruntime.InferenceSession(path),
    )
    with torch.no_grad():
        expected = zoo.create_model(name, pretrained=True)(images)["depth"].numpy()
    assert (
        relative_gap(session.run(["depth"], {"image": images.contiguous().numpy()})[0], expected).max() < 1e-3
    )
    assert (
        float(session.get_modelmeta().custom_metadata_map["focal_px"]) == zoo.model_info(name).spec.focal_px
    )
    assert str(ROOT).encode() not in path.read_bytes()


def test_a_fusion_model_is_refused(tmp_path):
    with pytest.raises(zoo.InputError, match="single-image"):
        zoo.create_model("depthmamba-fusion-kitti", **TINY["depthmamba"]).export_onnx(tmp_path / "a.onnx")
