"""CPU kernels, written in Python and compiled by numba (no C compiler).

Importing this package loads numba, so import it late.
"""

from skimqa.engine.kernels.attention import attend
from skimqa.engine.kernels.launch import fields
from skimqa.engine.kernels.layer import int8_layer
from skimqa.engine.kernels.multiply import (
    PanelStore,
    can_multiply,
    largest_short_sums,
    multiply,
    sums_in_16_bits,
)
from skimqa.engine.kernels.product import Product
from skimqa.engine.kernels.rowwise import Activation, add_norm, quantise, rms_norm, values

__all__ = [
    "Activation",
    "PanelStore",
    "Product",
    "add_norm",
    "attend",
    "can_multiply",
    "fields",
    "int8_layer",
    "largest_short_sums",
    "multiply",
    "quantise",
    "rms_norm",
    "sums_in_16_bits",
    "values",
]
