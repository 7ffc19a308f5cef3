"""The `tegula` command."""

import argparse
import importlib.metadata
import platform
import sys
from collections.abc import Sequence

import tegula as tg
from tegula import _core, _selftest

_OLDEST_TORCH = (2, 11)
_NEEDED = ("CPU", "C++ compiler", "Kernel cache")


def _find_torch() -> tuple[str, bool, str]:
    """Without importing it, which takes seconds."""
    advice = "Run `pip install 'tegula[torch]'` for torch.compile and the device."
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return "PyTorch", False, f"not installed. {advice}"
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_TORCH:
        return "PyTorch", False, f"{version} is too old. {advice}"
    return "PyTorch", True, version


def _info(machine: Sequence[tuple[str, bool, str]]) -> int:
    print(f"Tegula {tg.__version__}, Python {platform.python_version()}")
    findings = [*machine, _find_torch()]
    for subject, is_usable, detail in findings:
        verdict = "ok" if is_usable else "MISSING" if subject in _NEEDED else "optional"
        print(f"{subject:<14}{verdict:<10}{detail}")
    return int(any(subject in _NEEDED and not is_usable for subject, is_usable, _ in findings))


def _test(devices: str, is_timed: bool) -> int:
    machine = _core.survey_machine()
    if _info(machine) != 0:
        return 1
    has_gpu = any(subject == "GPU" and found for subject, found, _ in machine)
    gpus = range(_core.gpu_count() if devices == "cuda" or (has_gpu and devices == "all") else 0)
    failures = _selftest.run([*([] if devices == "cuda" else [None]), *gpus], is_timed)
    print(f"\n{failures} failed" if failures else "\nAll agree with the calculator.")
    return int(failures > 0)


def _cache(action: str) -> int:
    if action == "clear":
        _core.clear_cache()
    folder, entries, size, limit = _core.cache_usage()
    print(f"{folder}: {entries} entries, {size / 2**20:.1f} MB of {limit // 2**20} MB")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tegula", description="Tegula, a tensor compiler.")
    parser.add_argument("--version", action="version", version=tg.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="what was found on this machine, and what to install")
    test = commands.add_parser("selftest", help="check and time each family of kernels")
    test.add_argument("devices", nargs="?", choices=["all", "cpu", "cuda"], default="all")
    test.add_argument("--no-timing", action="store_true", help="make only small calls")
    cache = commands.add_parser("cache", help="show the size of the kernel cache, or clear it")
    cache.add_argument("action", nargs="?", choices=["size", "clear"], default="size")
    chosen = parser.parse_args(arguments)
    # A path need not be valid text.
    getattr(sys.stdout, "reconfigure", dict)(errors="backslashreplace")
    try:
        if chosen.command == "selftest":
            return _test(chosen.devices, not chosen.no_timing)
        return _info(_core.survey_machine()) if chosen.command == "info" else _cache(chosen.action)
    except tg.Error as error:
        print(f"tegula: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
