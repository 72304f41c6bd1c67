import pytest
import torch
from torch.nn import functional

from ctmil.networks.cpu_kernels import convolve


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.01)])
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (2, 2), (3, 1), (3, 3), (4, 2), (4, 4), (6, 6)])
@pytest.mark.parametrize("count", [1, 17])
def test_a_convolution_of_tiny_maps_has_the_stock_result_and_gradient(
    count, shape, dtype, tolerance
):
    generator = torch.Generator().manual_seed(0)
    sizes = [(count, 32, *shape), (48, 32, 3, 3), (48,), (count, 48, *shape)]
    tensors = [torch.randn(size, generator=generator).to(dtype) for size in sizes]

    def with_gradients(function, dtype):
        *inputs, upstream = (tensor.to(dtype).clone().requires_grad_() for tensor in tensors)
        result = function(*inputs)
        return [result, *torch.autograd.grad(result, inputs, upstream)]

    exact = with_gradients(lambda *inputs: functional.conv2d(*inputs, padding=1), torch.float64)
    for actual, expected in zip(with_gradients(convolve, dtype), exact, strict=True):
        assert (actual - expected).norm() < tolerance * expected.norm()
