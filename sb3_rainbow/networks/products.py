"""``F.linear``, through oneDNN on the CPUs where that is twice as fast as torch's default. Both are float32."""

import torch as th
from torch.nn import functional as F

_MIN_MULTIPLICATIONS = 1_500_000  # Below this, oneDNN's set-up costs more than it saves.
_MIN_MULTIPLICATIONS_WITH_GRADIENT = 4_000_000

_capabilities = th.cpu.get_capabilities()
# torch's default is MKL, which leaves AVX-512 unused on AMD's processors.
PREFERS_ONEDNN = bool(
    th.backends.mkldnn.is_available() and _capabilities.get("avx512_f") and "AMD" in _capabilities.get("cpu_name", "")
)


def linear(inputs: th.Tensor, weight: th.Tensor, bias: th.Tensor) -> th.Tensor:
    if PREFERS_ONEDNN and not th.compiler.is_compiling() and not th.jit.is_tracing():
        size = inputs.shape[0] * weight.numel()
        if size >= _MIN_MULTIPLICATIONS and inputs.is_cpu and inputs.dtype is th.float32:
            if not th.is_grad_enabled():
                return th.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
            if size >= _MIN_MULTIPLICATIONS_WITH_GRADIENT:
                return th._C._nn.mkldnn_linear(inputs.to_mkldnn(), weight, bias).to_dense()
    return F.linear(inputs, weight, bias)
