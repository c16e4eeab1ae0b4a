"""The other end of a `Bridge`. It runs under the upstream package's interpreter, which may not have tracegrade."""

import importlib.util
import json
import os
import sys
from types import ModuleType
from typing import Any


def _load(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("tracegrade_bridge", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def main() -> None:
    """Answer one JSON request a line until the input ends. The first request loads the script."""
    # Whatever the package prints or reads must stay out of the exchange.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.path[0] == "":  # a folder named like the package, in the user's own, must not shadow it
        del sys.path[0]
    script: Any = None
    for line in requests:
        request = json.loads(line)
        try:
            if request["function"] is None:
                script, result = _load(sys.argv[1]), None
            else:
                result = getattr(script, request["function"])(**request["arguments"])
            reply = json.dumps({"result": result})
        except Exception as error:
            reply = json.dumps({"kind": type(error).__name__, "error": str(error)})
        replies.write(reply.encode() + b"\n")
        replies.flush()
    os._exit(0)  # threads of the package must not keep it alive


if __name__ == "__main__":
    main()
