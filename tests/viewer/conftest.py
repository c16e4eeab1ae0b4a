import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tracegrade import run_demo

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Firefox's own requests go to a closed port on this machine. Those for 127.0.0.1 bypass a proxy.
PREFERENCES = {
    "network.proxy.type": 1,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    **{f"network.proxy.{scheme}": "127.0.0.1" for scheme in ("http", "ssl")},
    **{f"network.proxy.{scheme}_port": 1 for scheme in ("http", "ssl")},
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.unified": False,
}


# Playwright keeps an event loop running in this thread, so it must not outlive the module that uses it.
@pytest.fixture(scope="module")
def browser():
    """Chromium, or with TRACEGRADE_BROWSER=firefox the system's Firefox."""
    name = os.environ.get("TRACEGRADE_BROWSER", "chromium")
    path = next(filter(None, map(shutil.which, (name, f"{name}-browser", f"{name}-esr"))), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name} on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        if name == "firefox":
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=path, firefox_user_prefs=PREFERENCES)
        else:
            yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def page(browser):
    """Fails the test on an uncaught error, a breach of the page's policy or a request to anywhere else."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda sent: sent.url.startswith(("file:", "http://127.0.0.1:")) or faults.append(sent.url))
    yield page
    page.close()
    assert faults == []


@pytest.fixture(scope="session")
def demo_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    run_demo(folder, trials=3)
    (folder / "gate.toml").write_text("min_success = 0.95")
    return folder


@pytest.fixture
def demo(demo_runs, tmp_path):
    return shutil.copytree(demo_runs, tmp_path / "runs")
