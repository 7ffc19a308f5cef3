"""What `torch.compile(..., options=...)` takes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tegula as tg


class Options(NamedTuple):
    strict: bool = False
    """A fallback is an error."""
    libraries: bool = True
    """An op goes to PyTorch's library where that is faster."""
    tune: bool = False
    """As in `tg.jit`."""

    @staticmethod
    def parse(given: Mapping[str, object] | None, mode: str | None) -> "Options":
        if mode not in (None, "default"):
            raise tg.InvalidValueError(f"[torch.compile] Tegula has no mode {mode!r}; leave it out")
        flags = {}
        for name, value in (given or {}).items():
            if name not in Options._fields:
                raise tg.InvalidValueError(
                    f"[torch.compile] Tegula has no option {name!r}; it has "
                    f"{', '.join(Options._fields)}"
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
