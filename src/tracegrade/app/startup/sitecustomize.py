"""Installs the guard and the clock in every Python process of an app, whose PYTHONPATH starts with this folder.

The files here run in the app's own interpreter, so they import only the standard library, of Python 3.9 or later.
"""

import contextlib
import importlib
import json
import os
import sys
from pathlib import Path

try:
    _settings = json.loads(os.environ["TRACEGRADE_GUARD"])
    if _settings["now"] is not None:
        importlib.import_module("tracegrade_clock").pin(_settings["now"])
    importlib.import_module("tracegrade_guard").Guard(_settings).install()
except Exception as error:  # Python would print it and run the app unguarded
    print(f"tracegrade's guard could not be installed: {error!r}", file=sys.stderr)
    os._exit(1)

# The interpreter may have a sitecustomize of its own, which this one hides.
sys.path[:] = [each for each in sys.path if Path(each) != Path(__file__).parent]
_this = sys.modules.pop("sitecustomize")
with contextlib.suppress(ImportError):
    importlib.import_module("sitecustomize")
sys.modules.setdefault("sitecustomize", _this)
