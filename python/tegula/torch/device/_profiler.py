"""Makes `torch.profiler` ask the shim for device time, and put that in its traces.

PyTorch 2.11 does so by itself. Later releases do only in `torch.autograd.profiler`, and otherwise
expect a Kineto plugin, whose C++ interface changes from one release to the next.
"""

import functools
import gzip
import json
from typing import Any

from torch._C._profiler import ProfilerActivity, ProfilerState
from torch.autograd.profiler import profile


def _device_track(profiler: profile, host_events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Only durations are measured. Work starts with its operator, or after the work before it."""
    durations = {each.id: each.self_device_time_total for each in profiler.function_events}
    operators = [each for each in host_events if each.get("cat") == "cpu_op"]
    track, free_at = [], 0.0
    for operator in sorted(operators, key=lambda each: each["ts"]):
        identity = {"External id": operator["args"].get("External id")}
        if (duration := durations.get(identity["External id"], 0)) > 0:
            start = max(free_at, operator["ts"])
            place = {"cat": "kernel", "pid": "tegula", "tid": "device", "args": identity}
            track.append({**operator, **place, "ts": start, "dur": duration})
            free_at = start + duration
    return track


def register() -> None:
    initialize = profile.__init__
    export: Any = profile.export_chrome_trace

    @functools.wraps(export)
    def export_with_device_time(self: profile, path: str, *args: Any, **kwargs: Any) -> None:
        export(self, path, *args, **kwargs)
        if self.use_device != "tegula":
            return
        opener: Any = gzip.open if str(path).endswith(".gz") else open
        with opener(path, "rb") as file:
            trace = json.load(file)
        trace["traceEvents"] += _device_track(self, trace["traceEvents"])
        with opener(path, "wb") as file:
            file.write(json.dumps(trace).encode())

    @functools.wraps(initialize)
    def initialize_with_marks(self: profile, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        if self.enabled and self.use_device == "tegula":
            self.profiler_kind = ProfilerState.KINETO_PRIVATEUSE1_FALLBACK
            # Device time is shown on the host's operators, so there is none without them.
            self.kineto_activities = {ProfilerActivity.CPU}

    profile.__init__ = initialize_with_marks  # type: ignore[method-assign]
    profile.export_chrome_trace = export_with_device_time  # type: ignore[method-assign]
