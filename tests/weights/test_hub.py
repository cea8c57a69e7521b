import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from huggingface_hub import constants, file_download
from local_hub import Hub, handler_for
from support import python

import monodepth_zoo as zoo
from monodepth_zoo.weights import checkpoint, manifest


@pytest.fixture
def hub(serve, monkeypatch, tmp_path):
    hub = Hub()
    hub.url = serve(handler_for(hub))
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(file_download.time, "sleep", lambda seconds: None)  # Between the client's retries.
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    return hub


def fingerprint(model):
    return sum(tensor.double().sum().item() for tensor in model.state_dict().values())


def test_push_then_load_by_branch_or_commit(hub, tiny, monkeypatch):
    first, pinned = fingerprint(tiny), tiny.push_to_hub("me/depth")
    tiny.decoder.top.bias.data += 1
    tiny.push_to_hub("me/depth", revision="tuned")
    for name, expected in {
        "hf-hub:me/depth": first,
        pinned: first,
        "hf-hub:me/depth@tuned": fingerprint(tiny),
    }.items():
        loaded = zoo.create_model(name)
        assert fingerprint(loaded) == expected and loaded.spec == tiny.spec
    assert hub.private == {"me/depth": True} and hub.tokens == {"Bearer hf_test"}
    assert b'create_model("hf-hub:me/depth")' in hub.commits["me/depth", "main"][1]["README.md"]
    hub.commits.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fingerprint(zoo.create_model("hf-hub:me/depth")) == first


@pytest.mark.parametrize(
    ("tamper", "message"),
    [(lambda content: content[:100], "Cannot download"), (lambda content: content[::-1], "altered")],
)
def test_a_bad_transfer_does_not_poison_the_cache(hub, tiny, tamper, message):
    name, hub.tamper = tiny.push_to_hub("me/depth"), tamper
    with pytest.raises(zoo.CheckpointError, match=message):
        zoo.create_model(name)
    hub.tamper = None
    assert fingerprint(zoo.create_model(name)) == fingerprint(tiny)


def test_a_missing_or_oversized_model_is_one_line(hub, tiny, monkeypatch):
    with pytest.raises(
        zoo.CheckpointError, match=r"^Cannot download config.json from hf-hub:me/none: [^\n]*$"
    ):
        zoo.create_model("hf-hub:me/none")
    monkeypatch.setattr(checkpoint, "MAX_WEIGHTS_BYTES", 1000)
    with pytest.raises(zoo.CheckpointError, match="in hf-hub:me/depth is larger than the limit"):
        zoo.create_model(tiny.push_to_hub("me/depth"))


def test_what_belongs_to_others_is_left_alone(hub, tiny, tmp_path):
    hub.commits["me/depth", "main"] = hub.commits["me/depth", "a" * 40] = (
        "a" * 40,
        {"config.json": b"{}", "README.md": b"Mine"},
    )
    with pytest.raises(zoo.CheckpointError, match="not a monodepth-zoo config"):
        zoo.create_model("hf-hub:me/depth")
    assert [path.read_bytes() for path in (tmp_path / "hub").rglob("config.json")] == [b"{}"]
    tiny.push_to_hub("me/depth", token="hf_other\n")
    assert hub.commits["me/depth", "main"][1].keys() == {"config.json", "model.safetensors"}
    (tmp_path / "model.safetensors").write_bytes(b"Theirs")
    with pytest.raises(zoo.InputError, match="belongs to something else"):
        tiny.save_pretrained(tmp_path)
    with pytest.raises(zoo.CheckpointError, match="local-dir:"):
        zoo.create_model("ift-bilateral-kitti", pretrained=True, weights=tmp_path)


def test_two_processes_download_at_once(hub, tiny):
    name = tiny.push_to_hub("me/depth")
    script = f"import monodepth_zoo as z; print(z.create_model({name!r}).decoder.top.bias.tolist())"
    env = {**os.environ, "HF_ENDPOINT": hub.url, "HF_HUB_CACHE": constants.HF_HUB_CACHE}
    with ThreadPoolExecutor(2) as pool:
        printed = set(pool.map(lambda _: python("-c", script, env=env).strip(), range(2)))
    assert printed == {str(tiny.decoder.top.bias.tolist())}


def test_publishing_records_sources_that_work(hub, ift, cli, monkeypatch, tmp_path):
    info = zoo.model_info(ift.name)
    monkeypatch.setattr(
        manifest, "MANIFEST_PATH", shutil.copy(manifest.MANIFEST_PATH, tmp_path / "manifest.json")
    )
    manifest.MANIFEST_PATH.write_text('{"checkpoints": {}}')
    manifest.record_entry(info)
    status, printed, _ = cli("publish", "zoo")
    assert (
        status == 0
        and zoo.model_info(ift.name).sources == [printed.strip()]
        and hub.private == {f"zoo/{ift.name}": False}
    )
    monkeypatch.setattr(manifest, "PACKAGED_FILES", tmp_path / "empty")
    for model in (zoo.create_model(ift.name, pretrained=True), zoo.create_model(f"hf-hub:zoo/{ift.name}")):
        assert torch.equal(model.decoder.top.weight, ift.decoder.top.weight)
