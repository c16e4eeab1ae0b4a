"""A workspace of files, and a terminal in a sandbox.

`environment` and `session` implement the environment, with the agent's `tools`. A `workspace` is a `tree` of files
written to `disk`. A `sandbox` runs commands in it, with `bubblewrap` or a `container`. `run_tests` grades the result.
"""
