"""The real `view` command on a free port, a report in a browser, and the parts of their page."""

import contextlib
import re
import signal
import subprocess
import time

from command import COMMAND

from tracegrade import html_report


@contextlib.contextmanager
def viewing(folder, *options):
    arguments = [*COMMAND, "view", str(folder), "--port", "0", *map(str, options)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())
            assert address, process.stderr.read()
            yield address[0]
        finally:
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate()
        assert (process.returncode, "Traceback" in errors) == (130, False), errors


def whole(ask):
    """A document that is sent in parts, asked for as the page does."""
    while (document := ask()).get("is_partial") or document.get("is_stale"):
        time.sleep(0.01)
    return document


def opened(page, run, view="", **options):
    path = run.path.with_suffix(".html")
    result = html_report(run, path, **options)
    page.goto(f"{path.as_uri()}#/{view}")
    return result


def go(page, view):
    """To another view of the open page. In Firefox, `page.goto` would wait for a load that never comes."""
    page.evaluate("(view) => { location.hash = `#/${view}`; }", view)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def figure(page, name):
    return page.locator(".figure", has_text=name).locator(".amount")


def step(page, number):
    return page.locator(f"[data-step='{number}']")
