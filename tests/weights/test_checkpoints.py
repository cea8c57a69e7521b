import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
from support import answering

import monodepth_zoo as zoo
from monodepth_zoo import files
from monodepth_zoo.weights import manifest

NAME = "ift-bilateral-kitti"
FILE = zoo.model_info(NAME).file
CONTENT = (manifest.PACKAGED_FILES / FILE).read_bytes()
ALTERED = CONTENT[:-1] + bytes([CONTENT[-1] ^ 1])


def load(weights=None, **options):
    return zoo.create_model(NAME, pretrained=True, weights=weights, **options)


def same(first, second):
    return all(torch.equal(tensor, second.state_dict()[name]) for name, tensor in first.state_dict().items())


@pytest.fixture
def unpackaged(monkeypatch, tmp_path):
    monkeypatch.setattr(manifest, "PACKAGED_FILES", tmp_path / "empty")


@pytest.mark.parametrize(
    ("content", "message"),
    [(CONTENT[:1000], "is cut off: it has 1,000"), (ALTERED, "altered")],
    ids=["cut", "altered"],
)
def test_a_damaged_file_is_an_error_even_though_the_package_has_a_good_one(
    tmp_path, monkeypatch, content, message
):
    (tmp_path / FILE).write_bytes(content)
    monkeypatch.setenv("MONODEPTH_ZOO_WEIGHTS", str(tmp_path))
    with pytest.raises(zoo.CheckpointError, match=message):
        load()


def test_a_missing_file_says_where_it_was_sought(unpackaged, tmp_path):
    with pytest.raises(zoo.CheckpointError, match=f"{FILE} is missing. Looked in: .*empty"):
        load()
    with pytest.raises(zoo.CheckpointError, match="nowhere is missing"):
        load(tmp_path / "nowhere")


def test_options_that_the_weights_do_not_fit_raise():
    with pytest.raises(zoo.CheckpointError, match="missing"):
        load(depths=[2, 2, 2, 2, 8, 2])


def test_a_url_is_fetched_once_even_by_several_at_a_time(ift, unpackaged, serve):
    url = serve(answering(CONTENT))
    with ThreadPoolExecutor(2) as pool:
        assert all(same(model, ift) for model in pool.map(load, [url, url]))
    assert len(list(files.cache_folder().glob("weights/*"))) == 1
    assert same(load(serve(answering(status=500))), ift)


@pytest.mark.parametrize(
    ("handler", "message"),
    [
        (answering(status=404), "404"),
        (answering(CONTENT[:5000], length=len(CONTENT)), "broke off"),
        (answering(ALTERED), "altered"),
        (answering(length=len(CONTENT) + 1), "larger than"),
    ],
)
def test_a_failed_download_leaves_nothing_behind(serve, handler, message):
    with pytest.raises(zoo.CheckpointError, match=message):
        load(serve(handler))
    assert list(files.cache_folder().glob("weights/*")) == []


def test_a_trickling_server_runs_into_the_time_limit(serve, monkeypatch):
    class Trickle(answering()):
        def do_GET(self):
            self.reply(length=1000)
            for _ in range(10):
                self.wfile.write(b"x")
                time.sleep(0.02)

    monkeypatch.setattr(files, "DOWNLOAD_TIMEOUT_S", 0.1)
    with pytest.raises(zoo.CheckpointError, match="longer than the limit"):
        load(serve(Trickle))


def test_the_hubs_token_goes_to_no_other_server(serve, monkeypatch):
    headers = []

    class Listening(answering(CONTENT)):
        def do_GET(self):
            headers.append(str(self.headers))
            super().do_GET()

    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    load(serve(Listening))
    assert len(headers) == 1 and "hf_secret" not in headers[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "os.system"}, "Unknown model"),
        ({"model": "local-dir:/"}, "Unknown model"),
        ({"weights": "../other.safetensors"}, "unexpected keyword"),
        ({"options": {"weights": "../other"}}, "Unknown option"),
        ({"options": {"widths": [2048] * 6, "depths": [32] * 6, "mlp_ratio": 8}}, "does not fit"),
        ({"options": {"depths": [10**9] * 6}}, "from 0 to 32"),
        ({"spec": {"input_size": [10**6, 10**6]}}, "at most 2,500,000"),
        ({"spec": {"focal_px": float("nan")}}, "focal_px"),
        ({"sha256": None}, "must be text"),
        ({"format_version": 2}, "Upgrade"),
    ],
)
def test_a_strangers_config_is_only_data(tiny, tmp_path, change, message):
    path = tiny.save_pretrained(tmp_path) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(zoo.CheckpointError, match=message):
        zoo.create_model(f"local-dir:{tmp_path}")


def test_a_saved_models_file_is_checked_and_never_unpickled(tiny, tmp_path):
    weights, config = tiny.save_pretrained(tmp_path) / "model.safetensors", tmp_path / "config.json"
    torch.save(tiny.state_dict(), weights)
    with pytest.raises(zoo.CheckpointError, match="altered"):
        zoo.create_model(f"local-dir:{tmp_path}")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"sha256": files.sha256(weights)}))
    with pytest.raises(zoo.CheckpointError, match="not a whole safetensors file"):
        zoo.create_model(f"local-dir:{tmp_path}")
    weights.unlink()
    with pytest.raises(zoo.CheckpointError, match="model.safetensors is missing"):
        zoo.create_model(f"local-dir:{tmp_path}")


def test_a_card_claims_scores_only_for_unchanged_weights(tmp_path):
    model, card = load(), tmp_path / "README.md"
    assert "AbsRel" in (model.save_pretrained(tmp_path) / "README.md").read_text()
    assert safetensors.torch.load_file(tmp_path / "model.safetensors").keys() == model.state_dict().keys()
    model.decoder.top.bias.data += 1
    model.save_pretrained(tmp_path)
    assert "AbsRel" not in card.read_text() and "license: cc-by-nc-sa-3.0" in card.read_text()


def test_saving_spares_a_users_own_files(tiny, tmp_path):
    (tmp_path / "README.md").write_text("Mine")
    assert (tiny.save_pretrained(tmp_path) / "README.md").read_text() == "Mine"
    shutil.copy(tmp_path / "README.md", tmp_path / "config.json")
    with pytest.raises(zoo.InputError, match="belongs to something else"):
        tiny.save_pretrained(tmp_path)
