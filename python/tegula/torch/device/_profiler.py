"""Makes `torch.profiler` ask the shim for device time.

PyTorch 2.11 does so by itself. Later releases do only in `torch.autograd.profiler`, and otherwise
expect a Kineto plugin, whose C++ interface changes from one release to the next.
"""

import functools
from typing import Any

from torch._C._profiler import ProfilerActivity, ProfilerState
from torch.autograd.profiler import profile


def register() -> None:
    initialize = profile.__init__

    @functools.wraps(initialize)
    def initialize_with_marks(self: profile, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        if self.enabled and self.use_device == "tegula":
            self.profiler_kind = ProfilerState.KINETO_PRIVATEUSE1_FALLBACK
            # Device time is shown on the host's operators, so there is none without them.
            self.kineto_activities = {ProfilerActivity.CPU}

    profile.__init__ = initialize_with_marks  # type: ignore[method-assign]
