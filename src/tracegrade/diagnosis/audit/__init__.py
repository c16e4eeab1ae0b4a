"""Tests a suite's checks by grading scripted attempts: the reference, mutants of it, and an idle agent.

`probes.audit_suite` is the entry point.
"""
