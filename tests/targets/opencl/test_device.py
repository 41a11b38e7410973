"""Unusable devices: hidden, without IEEE arithmetic, or opened by the parent process."""

import mmap
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import lite
from lite.ops.elementwise import Negate
from lite_targets.opencl import OpenClTarget, device
from support.harness.boards import make_chain_model
from support.harness.child_process import get_error_in_child

RUSTICL = SimpleNamespace(name="rusticl", vendor="Mesa/X.org", get_devices=list)
ARM_PLATFORM = SimpleNamespace(name="ARM Platform", vendor="ARM", get_devices=list)


@pytest.mark.parametrize("feature", ["ROUND_TO_NEAREST", "INF_NAN"])
def test_device_rejects_missing_ieee_feature(opencl, monkeypatch, feature):
    config = opencl.handle.single_fp_config & ~getattr(cl.device_fp_config, feature)
    monkeypatch.setattr(cl.Device, "single_fp_config", config)
    monkeypatch.setattr(device, "_open_device", device._open_device.__wrapped__)
    with pytest.raises(lite.UnsupportedError, match=f"lacks CL_FP_{feature}, so"):
        lite.load(make_chain_model(Negate()), "opencl")


@pytest.mark.parametrize(("platform", "has_hint"), [(RUSTICL, True), (ARM_PLATFORM, False)])
def test_device_error_names_rusticl_enable_on_mesa(monkeypatch, platform, has_hint):
    monkeypatch.setattr(cl, "get_platforms", lambda: [platform])
    reason = OpenClTarget().obstacle()
    assert ("find no device" in reason, "RUSTICL_ENABLE=panfrost" in reason) == (True, has_hint)


def test_device_list_includes_rusticl_hint_with_other_driver(opencl, monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", lambda: [opencl.handle.platform, RUSTICL])
    assert "RUSTICL_ENABLE" in OpenClTarget("no such name").obstacle()
    assert "RUSTICL_ENABLE" in OpenClTarget().describe().splitlines()[-1]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_driver_raises_in_forked_child():
    model, x = make_chain_model(Negate()), np.ones(4, np.float32)
    predictor = lite.load(model, "opencl")
    assert "in its forked child" in get_error_in_child(lite.StateError, predictor.run, x)
    assert "in its forked child" in get_error_in_child(lite.StateError, lite.load, model, "opencl")
    assert predictor.run(x)[0][0] == -1


def test_run_releases_mapped_input():
    predictor = lite.load(make_chain_model(Negate(), shape=(1 << 14,)), "opencl")
    with mmap.mmap(-1, 4 << 14) as memory:  # Closing raises while any view is alive.
        (result,) = predictor.run(np.frombuffer(memory, np.float32))
    assert np.signbit(result).all()
