"""A card or driver that the installed CUDA cannot use gets one line that says what to install. The card is a mock."""

from functools import cache
from types import SimpleNamespace

import pytest

import quarkstream as qs
from quarkstream.devices import registry

cupy = pytest.importorskip("cupy")


@pytest.fixture(autouse=True)
def cuda_13(monkeypatch):
    monkeypatch.setattr(registry, "_open", cache(registry._open.__wrapped__))
    monkeypatch.setattr(cupy.cuda.nvrtc, "getVersion", lambda: (13, 0))


@pytest.mark.parametrize("name", ["auto", "cuda"])
@pytest.mark.parametrize(("capability", "message"), [("70", r"7\.0.*\[cuda12\]"), ("52", r"5\.2.*6\.0 or later")])
def test_an_old_card(monkeypatch, name, capability, message):
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 1)
    monkeypatch.setattr(cupy.cuda, "Device", lambda index: SimpleNamespace(compute_capability=capability))
    with pytest.raises(qs.DeviceError, match=message):
        qs.get_device(name)


def test_an_old_driver(monkeypatch):
    def refuse():
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", refuse)
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: 12040)
    with pytest.raises(qs.DeviceError, match=r"\[cuda12\]"):
        qs.get_device("cuda")
