"""Runs `plain_baseline.py`, a fine-tuned ResNet-18, as well as this machine allows.

It takes that script's arguments. The script always asks a CPU for bfloat16, which is very slow
where it is emulated, so there it gets float32. If there is a GPU, it learns on that.
"""

import importlib.util
from functools import partial

import torch

from benchmarks.common import PLAIN_BASELINE
from ctmil.config.settings import Hardware
from ctmil.runtime.device import Runtime

if __name__ == "__main__":
    specification = importlib.util.spec_from_file_location("plain_baseline", PLAIN_BASELINE)
    script = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(script)
    runtime, fit = Runtime.choose(Hardware()), script.fit
    precision = partial(torch.autocast, runtime.device.type, torch.bfloat16)
    torch.autocast = lambda *_: precision(enabled=runtime.dtype == torch.bfloat16)

    def fit_on_device(data, *arguments):
        with runtime.device:
            return fit(data.to(runtime.device), *arguments).cpu()

    script.fit = fit_on_device
    script.main()
