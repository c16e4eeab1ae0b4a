"""What the scenarios share: a suite, a scripted model that keeps a bill, and the real command in real processes."""

import contextlib
import functools
import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from tracegrade import Model, Price, evaluate, open_run, summarize
from tracegrade.store.run import rows
from tracegrade.testing import HANG_UP, USAGE, MockServer, completion

COMMAND = [sys.executable, "-m", "tracegrade"]
TRIALS = 2
PATIENCE = 120  # seconds, after which a process counts as hung
_BYTECODE = Path(__file__).resolve().parents[2] / ".cache" / "bytecode"  # compiling is most of a start without it

SUITE = '''\
from tracegrade import Environment, Suite, Task, call

shop = Environment(state={"orders": {str(n): {"total": 10 + n, "refunded": 0} for n in range(TASKS)}})


@shop.tool
def get_order(state, order: str) -> dict:
    """Look up an order."""
    return state["orders"][order]


@shop.tool
def refund(state, order: str, amount: int) -> str:
    """Refund an order."""
    state["orders"][order]["refunded"] += amount
    return "ok"


def task(n):
    reference = [call("get_order", order=str(n)), call("refund", order=str(n), amount=10 + n)]
    return Task(f"t{n}", f"Refund order {n}", reference=reference)


suite = Suite("refunds", shop, [task(n) for n in range(TASKS)])
'''

_SAME = ("attempts", "missing", "steps", "calls", "success_rate", "consistency", "pass_hat_k", "verdicts", "endings")
_RATIOS = ("step_score", "tool_call_precision", "argument_accuracy", "reference_recall", "steps_per_success")


class Till:
    """A scripted model: right, wasteful, wrong or idle by the task. It counts what it bills and who starts."""

    def __init__(self, seed):
        self.replies = 0
        self.starts = Counter()
        self.limit = None  # requests are held, unbilled, once there have been this many replies
        self.held = 0
        self.padding = 0  # characters added to each last message
        self.most_delay = 0
        self._random = random.Random(seed)
        self._changed = threading.Condition()
        self._era = 0

    @property
    def billed(self):
        return self.replies * USAGE["total_tokens"]

    def release(self, *, answer=True, until=None):
        with self._changed:
            self.limit, self._era = until, self._era + (not answer)
            self._changed.notify_all()

    def __call__(self, body):
        number = int(body["messages"][0]["content"].split()[-1])
        answered = sum(message["role"] == "tool" for message in body["messages"])
        era = self._era
        time.sleep(self._random.uniform(0, self.most_delay))
        with self._changed:
            self.held += 1
            self._changed.wait_for(lambda: self.limit is None or self.replies < self.limit or era != self._era)
            self.held -= 1
            if era != self._era:
                return HANG_UP
            self.replies += 1
            self.starts[f"t{number}"] += not answered
        look = ("get_order", {"order": str(number)})
        right, wrong = (("refund", {"order": str(number), "amount": amount}) for amount in (10 + number, 1))
        script = ([look, right], [look, look, right], [look, wrong], [look])[number % 4]
        return completion(calls=[script[answered]]) if script[answered:] else completion("Done." + "." * self.padding)


class Stage:
    def __init__(self, folder, server, size, tasks):
        self._is_short = size == "short"
        self.folder, self.till, self.url = folder, server.handler, server.url
        self.planned = tasks * TRIALS
        self.command = COMMAND
        self.file_limit = None
        self.suite = folder / "suite.py"
        self.suite.write_text(SUITE.replace("TASKS", str(tasks)))
        self._started = []
        self.clean = self._run_here(folder / "clean.db")
        self.expected = results(self.clean)
        assert 0 < self.expected["attempts"]["passed"] < self.planned

    def _run_here(self, out, resume=False):
        model = Model("openai/scripted", base_url=self.url, price=Price(1, 1))
        return evaluate(self.suite, model=model, trials=TRIALS, out=out, resume=resume).path

    def run(self, out, *more, concurrency=4):
        model = ["--model", "openai/scripted", "--base-url", self.url, "--price", "input=1,output=1"]
        return ["run", self.suite, *model, "--trials", TRIALS, "--concurrency", concurrency, "--out", out, *more]

    def start(self, arguments):
        def prepare():
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
            if self.file_limit is not None:
                resource.setrlimit(resource.RLIMIT_FSIZE, (self.file_limit, self.file_limit))

        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [*self.command, *map(str, arguments)]
        variables = dict(os.environ, PYTHONPYCACHEPREFIX=str(_BYTECODE))
        variables["PYTHONDONTWRITEBYTECODE"] = "" if self.file_limit is None else "1"  # or it is written cut short
        process = subprocess.Popen(
            command, cwd=self.folder, env=variables, start_new_session=True, preexec_fn=prepare, **pipes
        )
        self._started.append(process)
        return process

    def finish(self, process, code=0, says=()):
        """Waits for the process, and for whatever it started that holds its pipes. Gives what it printed."""
        printed, complaint = process.communicate(timeout=PATIENCE)
        self._started.remove(process)
        told = f"`{' '.join(process.args[-16:])}` ended with {process.returncode}, and said:\n{complaint}"
        assert process.returncode in (code if isinstance(code, tuple) else (code,)), f"Not {code}: {told}"
        assert "Traceback" not in complaint, told
        assert all(words in complaint for words in says), f"Not {says}: {told}"
        return printed + complaint

    def do(self, arguments, code=0, says=()):
        return self.finish(self.start(arguments), code, says)

    def start_and_hold(self, arguments, replies):
        """Gives a run that has had this many replies, and waits for the next."""
        self.till.limit = self.till.replies + replies
        process = self.start(arguments)
        wait_until(lambda: self.till.held or process.poll() is not None, "the run asks the model")
        assert process.poll() is None, process.communicate()[1]
        return process

    def wait_until_recorded(self, out, billed_before):
        wait_until(lambda: recorded(out) == self.till.billed - billed_before, "the run holds all that was billed", 0.05)

    def kill(self, process, says=()):
        process.kill()
        self.finish(process, (-signal.SIGKILL, 0), says)
        self.till.release(answer=False)

    def resume_to_the_end(self, out):
        """What was stored stays as it is, exactly the rest is run, and the results are an undisturbed run's."""
        before, starts = stored(out), self.till.starts.total()
        if self._is_short:  # starting a process is most of a short form's cost
            self._run_here(out, resume=True)
        else:
            self.do(self.run(out, "--resume"))
        assert self.till.starts.total() - starts == self.planned - len(before), "a stored attempt was run again"
        assert before.items() <= stored(out).items(), "a stored attempt changed"
        self.assert_whole(out)

    def assert_whole(self, out):
        found = results(out)
        differences = {key: (found[key], value) for key, value in self.expected.items() if found[key] != value}
        assert not differences, f"not as in an undisturbed run: {differences}"
        assert (left := sorted(each.name for each in out.parent.glob(f"{out.name}*"))) == [out.name], left
        with contextlib.closing(sqlite3.connect(out)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

    def close(self):
        for process in self._started:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
        self.till.release(answer=False)


@contextlib.contextmanager
def staged(seed, size, tasks=8):
    with tempfile.TemporaryDirectory(prefix="faults-") as folder, MockServer(Till(seed)) as server:
        stage = Stage(Path(folder), server, size, tasks)
        with contextlib.closing(stage):
            yield stage


def results(out):
    summary = summarize(out)
    verdicts = [
        (each.trace.task, each.trace.trial, each.status, [step.verdict for step in each.grade.steps])
        for each in open_run(out).attempts()
    ]
    found = {key: summary[key] for key in (*_SAME, *_RATIOS)}
    return {**found, "agent's tokens": summary["spend"]["agent"]["tokens"], "each attempt": verdicts}


def stored(out):
    """Each stored trace's text, graded or not."""
    if not out.exists():
        return {}
    return {(task, trial): text for task, trial, text in rows(open_run(out), "SELECT task, trial, trace FROM traces")}


def recorded(out):
    return summarize(out)["spend"]["total"]["tokens"] or 0


def wait_until(is_so, what, pause=0.002):
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(pause)


def works(*command):
    try:
        return subprocess.run(command, capture_output=True, timeout=PATIENCE).returncode == 0
    except OSError:
        return False


@functools.cache
def has_mounts():
    """Whether this machine lets us mount things in a namespace of our own."""
    return works("bwrap", "--dev-bind", "/", "/", "--size", "4096", "--tmpfs", tempfile.gettempdir(), "true")


def inside(wrapper, module, *arguments):
    """Runs `faults.MODULE` under a command that gives it mounts of its own. Gives what it printed."""
    command = [*wrapper, sys.executable, "-m", f"faults.{module}", *arguments]
    done = subprocess.run(list(map(str, command)), cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
