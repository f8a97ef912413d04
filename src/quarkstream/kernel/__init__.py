"""The tracer, its IR, and complex, colour and spin algebra. It knows no device."""

from quarkstream.kernel.ir import F16, F32, F64, U32
from quarkstream.kernel.storage import Element

__all__ = ["F16", "F32", "F64", "U32", "Element"]
