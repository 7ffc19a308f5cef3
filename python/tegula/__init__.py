"""Tegula compiles tensor code into fused kernels.

>>> import numpy as np, tegula as tg
>>> @tg.jit
... def normalize(x):
...     return x / tg.sum(x, dim=-1, keepdim=True)
>>> normalize(np.array([[1.0, 3.0]]))
array([[0.25, 0.75]])
"""

from tegula import _core, _cuda
from tegula import nn as nn
from tegula._autotune import Tuned as Tuned
from tegula._autotune import autotune as autotune
from tegula._control import loop as loop
from tegula._control import parallel as parallel
from tegula._control import when as when
from tegula._core import DeviceArray as DeviceArray
from tegula._core import DType as DType
from tegula._core import Function as Function
from tegula._core import Kernel as Kernel
from tegula._core import Plan as Plan
from tegula._core import Scalar as Scalar
from tegula._core import Step as Step
from tegula._core import Tensor as Tensor
from tegula._core import bfloat16 as bfloat16
from tegula._core import bool as bool
from tegula._core import check_finite as check_finite
from tegula._core import float4_e2m1 as float4_e2m1
from tegula._core import float8_e4m3fn as float8_e4m3fn
from tegula._core import float8_e5m2 as float8_e5m2
from tegula._core import float8_e8m0 as float8_e8m0
from tegula._core import float16 as float16
from tegula._core import float32 as float32
from tegula._core import float64 as float64
from tegula._core import get_num_threads as get_num_threads
from tegula._core import hifloat8 as hifloat8
from tegula._core import int4 as int4
from tegula._core import int8 as int8
from tegula._core import int16 as int16
from tegula._core import int32 as int32
from tegula._core import int64 as int64
from tegula._core import no_compile as no_compile
from tegula._core import set_num_threads as set_num_threads
from tegula._core import synchronize as synchronize
from tegula._core import uint4 as uint4
from tegula._core import uint8 as uint8
from tegula._core import uint16 as uint16
from tegula._core import uint32 as uint32
from tegula._core import uint64 as uint64
from tegula._gradients import custom_vjp as custom_vjp
from tegula._gradients import grad as grad
from tegula._gradients import vjp as vjp
from tegula._jit import jit as jit
from tegula._profile import KernelProfile as KernelProfile
from tegula._profile import profile as profile
from tegula.arguments import Size as Size
from tegula.errors import CompileError as CompileError
from tegula.errors import DerivativeError as DerivativeError
from tegula.errors import DeviceError as DeviceError
from tegula.errors import DivisionByZeroError as DivisionByZeroError
from tegula.errors import Error as Error
from tegula.errors import FileError as FileError
from tegula.errors import IntegerOverflowError as IntegerOverflowError
from tegula.errors import InternalError as InternalError
from tegula.errors import InvalidTypeError as InvalidTypeError
from tegula.errors import InvalidValueError as InvalidValueError
from tegula.errors import NonFiniteError as NonFiniteError
from tegula.errors import OutOfMemoryError as OutOfMemoryError
from tegula.errors import OutOfRangeError as OutOfRangeError
from tegula.errors import RecompileWarning as RecompileWarning
from tegula.errors import TraceError as TraceError
from tegula.errors import VerifyError as VerifyError
from tegula.ops import *  # noqa: F403
from tegula.results import Stats as Stats
from tegula.results import ValuesAndIndices as ValuesAndIndices

__version__ = "0.1.0"

_core.search_for_cuda_libraries(_cuda.library_folders())


def stats() -> Stats:
    """How many kernels this process has built, found in the cache and run."""
    return Stats(*_core.counts())
