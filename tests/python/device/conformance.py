"""Runs all of OpInfo on the device, and writes the table of what is supported.

Each finished job goes to a journal, so a run that is cut short goes on where it stopped. A worker
that crashes or hangs fails its job, and is replaced.
"""

import argparse
import json
import multiprocessing
import os
import time
import traceback
import warnings
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path

import torch

import tegula as tg
from device.opinfo import REQUIRED, check_error, check_sample, error_inputs_of, forms_of, unexcused
from device.support_page import KINDS, page
from lowering.samples import ENTRIES, samples_of, spread

_MOST_SECONDS_A_JOB = 3600


def _checks(entry, kind, options):
    """How many samples there are, and for those chosen, each check with its label."""
    if kind == "errors":
        bad = error_inputs_of(entry)
        return len(bad), [("error", n, partial(check_error, entry, x)) for n, x in enumerate(bad)]
    samples = list(enumerate(samples_of(entry, getattr(torch, kind))))
    is_required = entry.full_name in REQUIRED.values()
    chosen = samples if is_required else spread(samples, options.samples)
    checks = [("plain", n, partial(check_sample, entry, sample)) for n, sample in chosen]
    for n, sample in chosen:
        for form, op in forms_of(entry, sample):
            checks.append((form, n, partial(check_sample, entry, sample, op)))
    return len(samples), checks


def _run(name, kind, options):
    total, checks = _checks(ENTRIES[name], kind, options)
    torch.tegula.fallbacks(clear=True)
    failures = []
    for form, place, check in checks:
        try:
            check()
        except Exception as error:
            if options.verbose:
                traceback.print_exc()
            label = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
            reason = label + str(error).partition("\n")[0]
            failures.append(f"{'' if form == 'plain' else form + ' '}sample {place}: {reason}")
    ran = len({place for _, place, _ in checks})
    fallbacks = sorted(torch.tegula.fallbacks())
    return {"total": total, "ran": ran, "fallbacks": fallbacks, "failures": failures}


def _serve(connection, options):
    # Only now, as a process that has started the device cannot fork.
    import tegula.torch.device  # noqa: F401

    if options.stand_ins:
        from tegula.torch.device._dispatch import stand_ins

        stand_ins.MOST_ELEMENTS = -1
    warnings.simplefilter("ignore")
    if options.verbose:
        warnings.filterwarnings("default", ".*runs on the host")
    torch.set_num_threads(1)
    tg.set_num_threads(1)
    while True:
        connection.send(_run(*connection.recv(), options))


class _Worker:
    def __init__(self, options):
        context = multiprocessing.get_context("fork")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, options), daemon=True)
        self.process.start()
        theirs.close()

    def begin(self, job):
        self.job, self.deadline = job, time.monotonic() + _MOST_SECONDS_A_JOB
        self.connection.send(job)

    def outcome(self):
        """None while the job runs."""
        try:
            if self.connection.poll():
                return self.connection.recv()
            if time.monotonic() < self.deadline:
                return None
            reason = "it does not end"
        except (EOFError, ConnectionError):
            reason = "the process crashes"
        self.stop()
        return {"total": 0, "ran": 0, "fallbacks": [], "failures": [reason]}

    def stop(self):
        self.process.kill()
        self.process.join()


def _outcomes(jobs, options):
    waiting, busy, idle = list(reversed(jobs)), [], []
    while waiting or busy:
        while waiting and len(busy) < options.workers:
            busy.append(idle.pop() if idle else _Worker(options))
            busy[-1].begin(waiting.pop())
        wait([worker.connection for worker in busy], timeout=10)
        for worker in list(busy):
            if outcome := worker.outcome():
                busy.remove(worker)
                idle += [worker] if worker.process.is_alive() else []
                yield worker.job, outcome
    for worker in idle:
        worker.stop()


def _faults(name, outcome):
    return outcome["failures"] + [
        f"{op} falls back" for op in unexcused(name, outcome["fallbacks"])
    ]


def main(options):
    options.journal.parent.mkdir(parents=True, exist_ok=True)
    options.journal.touch()
    # A line that a crash has cut short is dropped.
    lines = [line for line in options.journal.read_text().splitlines() if line.endswith("}]")]
    done = {(name, kind): outcome for name, kind, outcome in map(json.loads, lines)}

    def is_due(job):
        return options.names or job not in done or (options.again and _faults(job[0], done[job]))

    jobs = [(name, kind) for kind in options.kinds for name in options.names or ENTRIES]
    jobs = sorted(filter(is_due, jobs), key=lambda job: job[0] not in REQUIRED.values())
    with options.journal.open("a") as journal:
        for count, (job, outcome) in enumerate(_outcomes(jobs, options), 1):
            done[job] = outcome
            print("\n" + json.dumps([*job, outcome]), end="", file=journal, flush=True)
            faults = _faults(job[0], outcome)
            verdict = f"{len(faults)} faults, such as {faults[0]}" if faults else "passes"
            print(f"[{count}/{len(jobs)}] {' '.join(job)}: {verdict:.300}", flush=True)
    if options.page:
        options.page.write_text(page(done, set(REQUIRED.values())))
    return any(_faults(name, done[name, kind]) for name, kind in done if name in REQUIRED.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="entries to run, even if the journal has them")
    parser.add_argument("--journal", type=Path, required=True)
    parser.add_argument("--page", type=Path, help="where to write the table")
    parser.add_argument("--kinds", type=lambda text: text.split(","), default=KINDS)
    parser.add_argument("--samples", type=int, default=10**9, help="of an entry not required")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--again", action="store_true", help="repeat the jobs that had faults")
    parser.add_argument(
        "--stand-ins",
        action="store_true",
        help="take each call for a large one, whose errors in data then differ in their words",
    )
    parser.add_argument("--verbose", action="store_true", help="print each failure in full")
    raise SystemExit(main(parser.parse_args()))
