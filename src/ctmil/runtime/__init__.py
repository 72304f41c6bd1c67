"""Devices, files, the cache and progress. Only `device` and `tensors` import torch."""
