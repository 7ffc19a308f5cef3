"""The errors that Tegula raises. Each is also the built-in error that fits."""


class Error(Exception):
    """The base of all Tegula's errors."""


class InvalidValueError(Error, ValueError):
    """A bad shape, size, option or array."""


class InvalidTypeError(Error, TypeError):
    """A bad dtype or argument type."""


class OutOfRangeError(Error, IndexError):
    """A dim or an index out of range."""


class IntegerOverflowError(Error, OverflowError):
    """An integer that does not fit its dtype."""


class DivisionByZeroError(Error, ZeroDivisionError):
    """Integer division by zero."""


class TraceError(Error, RuntimeError):
    """Code that tracing cannot record faithfully."""


class KeyNeededError(TraceError):
    """PyTorch's random numbers, in a trace that has no key for them. A call then supplies one."""


class CompileError(Error, RuntimeError):
    """No compiler, an unusable cache, or a compile under `no_compile`."""


class VerifyError(Error, AssertionError):
    """A pass or a kernel disagrees with the calculator."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed."""


class DeviceError(Error, RuntimeError):
    """No driver, a GPU that cannot be used, or an error from CUDA."""


class FileError(Error, OSError):
    """An unreadable export, or a file or standard output that cannot be written."""


class DerivativeError(Error, NotImplementedError):
    """A gradient that cannot be derived and has no rule, or a missing kind of derivative."""


class NonFiniteError(Error, FloatingPointError):
    """An op made a NaN or an infinity under `check_finite`."""


class InternalError(Error, RuntimeError):
    """A bug in Tegula."""


class RecompileWarning(RuntimeWarning):
    """A function keeps being traced again for new values of one argument or global."""


# In the order of the C++ ErrorKind.
BY_KIND = (
    InvalidValueError,
    InvalidTypeError,
    OutOfRangeError,
    IntegerOverflowError,
    DivisionByZeroError,
    TraceError,
    CompileError,
    VerifyError,
    OutOfMemoryError,
    DeviceError,
    FileError,
    InternalError,
    NonFiniteError,
    DerivativeError,
)
