"""The litellm/ prefix, against the real package."""

import subprocess
from pathlib import Path

import pytest
from outside_packages import ROOT, python_with


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_against_the_real_package():
    python = python_with("litellm", "litellm==1.115.1", "pytest", "pytest-timeout", "--editable", str(ROOT))
    cases = Path(__file__).with_name("litellm_cases.py")
    done = subprocess.run([python, "-m", "pytest", "-q", "--noconftest", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
