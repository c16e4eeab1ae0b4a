"""Task folders in Harbor's format, which Terminal-Bench 2 uses.

`suite` loads the folders that `task_folder` and `dockerfile` read. `runtime` is the agent's sandbox, and `verifier`
runs the tests.
"""
