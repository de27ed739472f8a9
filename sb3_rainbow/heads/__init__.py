"""What a Q-network's outputs mean."""

from sb3_rainbow.heads.base import Evidence, Head, HeadLayer, Returns
from sb3_rainbow.heads.categorical import CategoricalHead
from sb3_rainbow.heads.centred import CentredHead
from sb3_rainbow.heads.hl_gauss import HLGaussHead
from sb3_rainbow.heads.implicit_quantile import ImplicitQuantileHead
from sb3_rainbow.heads.quantile import QuantileHead
from sb3_rainbow.heads.scalar import ScalarHead
from sb3_rainbow.heads.support import SupportHead

__all__ = [
    "HEADS",
    "CategoricalHead",
    "CentredHead",
    "Evidence",
    "HLGaussHead",
    "Head",
    "HeadLayer",
    "ImplicitQuantileHead",
    "QuantileHead",
    "Returns",
    "ScalarHead",
    "SupportHead",
]

HEADS: dict[str, type[Head]] = {
    "categorical": CategoricalHead,
    "scalar": ScalarHead,
    "quantile": QuantileHead,
    "hl_gauss": HLGaussHead,
    "centred": CentredHead,
    "iqn": ImplicitQuantileHead,
}
