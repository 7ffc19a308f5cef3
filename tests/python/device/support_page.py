"""The manual's table of what runs on the device."""

import textwrap
from collections import defaultdict

import torch

KINDS = ("float32", "errors", "bfloat16", "int64")

_INTRODUCTION = """\
# What runs on the device

`make conformance` writes this page. It runs the samples of OpInfo, PyTorch's own tests of its
operators, on the [device](device.md), and compares them with the CPU: in float32 with gradients,
and in bfloat16 and int64, each also in its `out=` and in-place forms. Of random results it compares
only shapes and dtypes. Error inputs must give the CPU's exception and message.

The **core** entries, in bold, cover the operators that never [fall back](device-operators.md) to
the host, apart from sparse gradients."""


def _wrapped(text):
    return textwrap.fill(text, 100, break_on_hyphens=False)


def _what_ran(outcomes, core):
    def counts(is_core, of_errors):
        chosen = [
            outcome
            for (name, kind), outcome in outcomes.items()
            if (name in core) == is_core and (kind == "errors") == of_errors
        ]
        ran, total = (sum(outcome[key] for outcome in chosen) for key in ("ran", "total"))
        return f"all {total:,}" if ran == total else f"an even spread of {ran:,} of the {total:,}"

    return _wrapped(
        f"This run, with PyTorch {torch.__version__} and the device's memory on the host, took "
        f"{counts(True, False)} samples and {counts(True, True)} error inputs of the core entries. "
        f"Of the others it took {counts(False, False)} samples and "
        f"{counts(False, True)} error inputs."
    )


def _operators(fallbacks):
    names = {op.removeprefix("aten::").partition(".")[0] for op in fallbacks}
    return ", ".join(f"`{name}`" for name in sorted(names))


def page(outcomes, core):
    """`outcomes` is by entry and kind."""
    fallbacks, failures, labels = defaultdict(set), {}, {}
    for (name, kind), outcome in sorted(outcomes.items()):
        if outcome["ran"] or outcome["failures"]:
            labels[name] = f"**`{name}`**" if name in core else f"`{name}`"
            fallbacks[name].update(outcome["fallbacks"])
        if outcome["failures"]:
            reason = textwrap.shorten(outcome["failures"][0], 150, placeholder="...")
            reason = reason.replace("|", "/").replace("`", "'")
            failures.setdefault(name, f"`{reason}`" if kind == "errors" else f"{kind}, `{reason}`")
    passing = [name for name in labels if name not in failures]
    native = [labels[name] for name in passing if not fallbacks[name]]
    slow = [f"| {labels[n]} | {_operators(fallbacks[n])} |" for n in passing if fallbacks[n]]
    failing = [f"| {labels[name]} | {reason} |" for name, reason in failures.items()]
    parts = [
        _INTRODUCTION,
        _what_ran(outcomes, core),
        f"## Failing: {len(failing)}",
        "\n".join(["| Entry | The first failure |", "| --- | --- |", *failing]),
        f"## Fallback: {len(slow)}",
        "These are right, but for some samples run an operator on the host.",
        "\n".join(["| Entry | On the host |", "| --- | --- |", *slow]),
        f"## Native: {len(native)}",
        _wrapped(", ".join(native)),
    ]
    return "\n\n".join(parts) + "\n"
