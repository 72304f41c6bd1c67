"""The runtime holds the device, the executor, files, the cache and progress bars.

Only `device` and `tensors` import torch at once.
"""
