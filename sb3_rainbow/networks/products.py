"""``F.linear``, through oneDNN on the CPUs where that is twice as fast as torch's default. Both are float32."""

import torch as th
from torch.nn import functional as F

_MIN_MULTIPLICATIONS = 4_000_000  # Below this, oneDNN's set-up costs more than it saves.

_capabilities = th.cpu.get_capabilities()
# torch's default is MKL, which leaves AVX-512 unused on AMD's processors.
PREFERS_ONEDNN = bool(
    th.backends.mkldnn.is_available() and _capabilities.get("avx512_f") and "AMD" in _capabilities.get("cpu_name", "")
)


def linear(inputs: th.Tensor, weight: th.Tensor, bias: th.Tensor) -> th.Tensor:
    """With a stack of ``k`` weights and biases, row ``i`` gets number ``i % k``."""
    if weight.ndim == 3:
        groups = zip(inputs.view(-1, len(weight), inputs.shape[1]).unbind(1), weight, bias, strict=True)
        return th.stack([linear(*group) for group in groups], dim=1).flatten(0, 1)
    if PREFERS_ONEDNN and not th.compiler.is_compiling():
        size = inputs.shape[0] * weight.numel()  # Not an int while a trace is recorded.
        if type(size) is int and size >= _MIN_MULTIPLICATIONS and inputs.is_cpu and inputs.dtype is th.float32:
            if not th.is_grad_enabled():
                return th.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")
            return th._C._nn.mkldnn_linear(inputs.to_mkldnn(), weight, bias).to_dense()
    return F.linear(inputs, weight, bias)
