"""What `torch.compile(..., options=...)` takes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tegula as tg

_NAMES = ("strict", "libraries", "tune")
_MODES: dict[str, dict[str, bool]] = {
    "default": {},
    "lite": {"prefers_libraries": True},
    "reduce-overhead": {"captures": True},
    "max-autotune": {"tune": True, "captures": True},
    "max-autotune-no-cudagraphs": {"tune": True},
}


class Options(NamedTuple):
    strict: bool = False
    """A fallback is an error."""
    libraries: bool = True
    """An op goes to PyTorch's library where that is faster."""
    tune: bool = False
    """As in `tg.jit`."""
    captures: bool = False
    """Each graph becomes a CUDA graph. Only a mode asks for this, and for the next."""
    prefers_libraries: bool = False
    """Every product, convolution and attention is PyTorch's own."""

    @staticmethod
    def parse(given: Mapping[str, object] | None, mode: str | None) -> "Options":
        if mode not in (None, *_MODES):
            raise tg.InvalidValueError(
                f"[torch.compile] Tegula has no mode {mode!r}; it has {', '.join(_MODES)}"
            )
        flags = dict(_MODES[mode or "default"])
        for name, value in (given or {}).items():
            if name not in _NAMES:
                raise tg.InvalidValueError(
                    f"[torch.compile] Tegula has no option {name!r}; it has {', '.join(_NAMES)}"
                )
            if not isinstance(value, bool):
                raise tg.InvalidTypeError(
                    f"[torch.compile] the option {name!r} must be True or False, got {value!r}"
                )
            flags[name] = value
        return Options(**flags)

    def allow(self, fallbacks: Sequence[object]) -> None:
        if self.strict and fallbacks:
            listed = "".join(f"\n  {each}" for each in fallbacks)
            raise tg.CompileError(
                f"[torch.compile] strict is on, and these would fall back:{listed}"
            )
