"""Fifty seeded trials. `SEEDS=7,12 make bench ONLY=faults` repeats some."""

import os
import sys
from collections import Counter
from collections.abc import Iterator

from benchmarks.measuring import Figure, Rehearse
from tests.support.trials import Trial


def measure(rehearse: Rehearse) -> Iterator[Figure]:
    seeds = [int(seed) for seed in os.environ.get("SEEDS", "").split(",") if seed] or list(range(50))
    happened: Counter[str] = Counter()
    failed = 0
    for seed in seeds:
        trial = Trial(rehearse, seed)
        try:
            trial.play()
        except AssertionError as failure:
            failed += 1
            print(f"Seed {seed} did not converge: {failure}", file=sys.stderr)
        print(f"Seed {seed}: {dict(trial.happened)}", file=sys.stderr)
        happened += trial.happened
    basis = ", ".join(f"{count} × {what}" for what, count in sorted(happened.items()))
    yield Figure(f"Trials of {len(seeds)} that did not converge", failed, "", 0, basis)
