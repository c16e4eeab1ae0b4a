import ast
import asyncio
import threading

import pytest

from tracegrade._util.deadlines import Deadline
from tracegrade._util.threads import in_thread, parse_source, run_blocking


def test_jobs_that_wait_for_each_other_each_get_a_thread():
    async def main():
        for size in (50, 80, 20):
            barrier = threading.Barrier(size, timeout=60)
            assert sorted(await asyncio.gather(*(in_thread(barrier.wait) for _ in range(size)))) == list(range(size))

    run_blocking(main())


def test_quick_jobs_pass_a_hung_one_from_several_loops_at_once():
    release, totals = threading.Event(), []

    async def main():
        hung = asyncio.ensure_future(in_thread(release.wait))
        for _ in range(20):
            totals.append(sum(await asyncio.gather(*(in_thread(abs, -number) for number in range(50)))))
        assert not hung.done()

    loops = [threading.Thread(target=run_blocking, args=[main()]) for _ in range(4)]
    for each in loops:
        each.start()
    for each in loops:
        each.join()
    release.set()
    assert totals == [1225] * 80


def test_a_timer_that_is_set_late_keeps_its_time(monkeypatch):
    monkeypatch.setattr("tracegrade._util.deadlines._TIMER_DELAY", 0.05)

    async def main():
        before = asyncio.get_running_loop().time()
        with pytest.raises(TimeoutError), Deadline(0.2):
            await asyncio.sleep(60)
        assert not asyncio.current_task().cancelling()
        assert asyncio.get_running_loop().time() - before >= 0.19

    run_blocking(main())


def test_a_finaliser_that_parses_code_does_not_break_a_parse():
    class Garbage:
        def __del__(self):
            compile("x", "<finaliser>", "exec", flags=ast.PyCF_ONLY_AST)

    for _ in range(5):
        garbage = Garbage()
        garbage.cycle = garbage
        del garbage
        assert len(parse_source("x = [f(y)]\n" * 1000).body) == 1000
