"""Gaia2, through an installed meta-agents-research-environments.

`suite` loads and judges the tasks, `scenarios` reads their files and `environment` runs one. `child` runs under the
upstream package's interpreter.
"""
