"""A suite as an environment for reinforcement learning.

`episodes` is the interface. `nemo_gym` and `verifiers` adapt it to those packages, which each imports.
"""
