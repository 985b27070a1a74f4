"""One seeded trial: an example goes up and comes down through faults, as a user who follows the messages would."""

import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support.leaks import leaks
from tests.support.planning import plan
from tests.support.rehearsal import TIMEOUT, Result, example

# By the words that lead to each. Pulumi names none for the last, a damaged file backend: docs/recovery.md does.
RECOVERIES = {
    "pulumi cancel": ("pulumi", "cancel", "--yes"),
    "gpufleet recover": ("gpufleet", "recover"),
    "EOF": ("gpufleet", "recover"),
}
# An API server that goes down during an install leaves the release pending.
UNINSTALL = re.compile(r"`(helm uninstall [\w-]+ -n [\w-]+)`")


class Trial:
    """Even seeds take ROSA and odd ones OKE. Every call to a cloud may be throttled, fail or lose its reply."""

    def __init__(self, rehearse, seed):
        self.random = random.Random(seed)
        self.example = ("rosa", "oke")[seed % 2]
        self.happened = Counter()
        self.results = []
        world = {"transient": {"rate": 0.15, "seed": seed}, "secondsPerMinute": 0.1, "rosa": {"tokenSeconds": 2}}
        self.run = rehearse(self.example, world)
        self.steps = len(plan(example(self.example)))

    def play(self, during_up=None, during_destroy=None):
        """Each disturbance is `kill` or `restart`, and by default the seed's choice."""
        run = self.run
        self._disturb("up", during_up)
        self._converge("up")
        self.results.append(run.preview("--expect-no-changes"))
        pools = run.outputs()["pools"]
        assert {pool["vectorAdd"] for pool in pools.values()} == {"passed"}
        wanted = Counter({pool.type: pool.size.min for pool in run.spec.pools.values()})
        running = Counter(machine.type for machine in run.context.machines.running() if machine.type in wanted)
        assert running == wanted, "a duplicate pool, or a lost one"

        assert run.run("pulumi", "state", "unprotect", "--all", "--yes").status == 0
        self._disturb("destroy", during_destroy)
        self._converge("destroy")
        assert run.leftovers() == []
        assert run.resources() == []
        assert leaks(run, self.results) == []
        self.happened.update(run.context.injected)

    def _disturb(self, operation, how):
        """The moment is a step of the engine and then a pause, so that it means the same on a slower machine."""
        how = how or self.random.choice(("kill", "kill", "restart"))
        step, pause = self.random.randint(1, self.steps), self.random.uniform(0, 0.4)
        log = self.run.project.directory.parent / f"{operation}.jsonl"
        log.write_text("")
        pulumi = ("env", "PULUMI_DEBUG_COMMANDS=true", "pulumi", operation, "--yes", "--skip-preview")
        with self.run.start(*pulumi, "--non-interactive", f"--event-log={log}") as child, ThreadPoolExecutor() as pool:
            ended = pool.submit(child.communicate, timeout=TIMEOUT)
            while not ended.done() and log.read_text().count("resourcePreEvent") < step:
                time.sleep(0.02)
            time.sleep(pause)
            if not ended.done():
                self.happened[f"{how} during {operation}"] += 1
                child.end() if how == "kill" else self.run.restart_api_server(down_seconds=1)
            done = ended.result()
        self.results.append(Result(done.returncode, done.stdout, done.stderr, [log.read_text()]))

    def _converge(self, operation):
        """The next run succeeds, or names a recovery that has not been tried."""
        tried = set()
        while (result := getattr(self.run, operation)(ok=None)).status:
            known = RECOVERIES | {command: command.split() for command in UNINSTALL.findall(result.text)}
            named = next((name for name in known if name in result.text and name not in tried), None)
            assert named, f"`pulumi {operation}` failed and named no new recovery:\n{result.text}"
            tried.add(named)
            recovery = self.run.run(*known[named])
            assert recovery.status == 0 or (named == "EOF" and "pulumi cancel" in recovery.text), recovery.text
            self.happened[named] += 1
            self.results += [result, recovery]
        self.results.append(result)
