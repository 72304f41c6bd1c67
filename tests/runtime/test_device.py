import pytest
import torch

from ctmil import InputError
from ctmil.config.settings import Hardware
from ctmil.networks.chunks import in_chunks
from ctmil.runtime.device import Runtime


def test_a_gpu_that_torch_was_not_built_for_leaves_the_work_to_the_cpu(monkeypatch, capsys):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert Runtime.choose(Hardware()).device.type == "cpu"
    assert "not built for a Tesla V100" in capsys.readouterr().err
    with pytest.raises(InputError, match="No cuda device"):
        Runtime.choose(Hardware(device="cuda"))


def test_a_full_apple_gpu_gets_smaller_chunks():
    def double(chunk):
        if len(chunk) > 2:
            raise RuntimeError("MPS backend out of memory (MPS allocated: 8 GB)")
        return 2 * chunk

    assert in_chunks(double, torch.arange(7), 8).tolist() == [0, 2, 4, 6, 8, 10, 12]
