"""Drafts task files from a run's attempts or from support tickets.

`attempts` and `tickets` make a `Draft` of each record, `redaction` replaces sensitive values, `replay` finds the
expected state and merges duplicates, and `task_files` writes the YAML.
"""
