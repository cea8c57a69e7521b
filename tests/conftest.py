import os
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from support import TINY, randomised

import monodepth_zoo as zoo
from monodepth_zoo import registry
from monodepth_zoo.cli import main
from monodepth_zoo.data.rendered import Shot

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("MONODEPTH_ZOO_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("MONODEPTH_ZOO_WEIGHTS", raising=False)
    torch.manual_seed(0)
    yield
    for name in registry._builders.keys() - registry.BUILT_IN.keys():
        del registry._builders[name]


@pytest.fixture(scope="session")
def data():
    """The folder of real sample data."""
    if not os.environ.get("MONODEPTH_ZOO_DATA"):
        pytest.skip("MONODEPTH_ZOO_DATA is not set")
    return Path(os.environ["MONODEPTH_ZOO_DATA"]).absolute()


@pytest.fixture(scope="session")
def ift():
    return zoo.create_model("ift-bilateral-kitti", pretrained=True)


@pytest.fixture
def tiny():
    """A small IFT whose every weight matters."""
    model = randomised(zoo.create_model("ift-bilateral-kitti", **TINY["ift"]))
    model.spec = zoo.ModelSpec(input_size=(48, 96), focal_px=56)
    return model


@pytest.fixture
def street():
    return Shot(3).image()


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its status, output and errors."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def serve():
    """Starts a handler class on a loopback port, and returns its URL."""
    servers = []

    def start(handler):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
