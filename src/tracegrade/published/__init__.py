"""Published benchmarks as suites: tau2-bench, BFCL, Harbor tasks, SWE-bench, PinchBench and Gaia2.

`catalog` finds a suite by name. Each family is a package with a light `cards` module, which is all that `tracegrade
suites` imports, and a loader that is imported on use. A loader takes the data's path and a `collector.TaskCollector`.
`left_out` counts the tasks that a run has no score for. `bridge` runs an upstream package in a child process.
"Upstream" is always the benchmark's own code.
"""
