"""Kill runs and count what was lost or repeated. It prints JSON and exits with 1 on any fault.

python -m benchmarks.crashes --kills 200       SIGKILL at seeded random times, up to three in a run
python -m benchmarks.crashes --every-commit    SIGKILL just before and just after each commit in turn
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from itertools import count
from pathlib import Path

from benchmarks.crashes.trials import Trial, die_at_commit, in_child

PAUSE = 0.004


def at_every_commit(root):
    for side in ("before", "after"):
        for number in count(1):
            trial = Trial(root / f"{side}-{number}", careful=number % 3 > 0)

            def crash(trial=trial, number=number, side=side):
                die_at_commit(number, side)
                trial.operate()

            if not in_child(crash):
                break
            trial.note_crash()
            yield trial


def at_random_times(root, kills, seed):
    began = time.monotonic()
    in_child(lambda: Trial(root / "timed", careful=True).operate(PAUSE))
    seconds, chance = time.monotonic() - began, random.Random(seed)
    for number in count(1):
        trial = Trial(root / f"run-{number}", careful=number % 3 > 0)
        left = 1.0
        for _ in range(min(chance.randint(1, 3), kills)):
            part = chance.uniform(0, left)
            if not trial.killed_after(part * seconds, PAUSE):
                seconds *= 0.9  # with the rise below, this follows the machine's speed
                break
            trial.note_crash()
            kills, left, seconds = kills - 1, left - part, seconds * 1.01
        if trial.crashed_in:
            yield trial
        if not kills:
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--every-commit", action="store_true")
    options = parser.parse_args()
    if not hasattr(os, "fork"):
        sys.exit("this benchmark needs fork and SIGKILL")
    totals, phases, faults = Counter(), Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        Trial(root / "warm-up", careful=True).operate()  # so that the forks have everything imported
        at_random = at_random_times(root, options.kills, options.seed)
        for trial in at_every_commit(root) if options.every_commit else at_random:
            totals.update(trial.finish(), runs=1, kills=len(trial.crashed_in))
            phases.update(trial.crashed_in)
            faults += [f"{trial.folder.name} ({', '.join(trial.crashed_in)}): {f}" for f in trial.faults]
    print(json.dumps({**totals, "killed": dict(phases.most_common()), "faults": faults}, indent=2))
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
