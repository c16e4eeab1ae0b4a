"""Environments: a state, and the tools that read and change it.

`base` has the interface, and `execution` runs a call in any environment. `memory` is the environment for Python data;
`sql`, `shell` and `remote` are those for databases, folders and servers. All record their state as a `state.State`,
an immutable tree of `nodes` that `diff` compares. `views`, `working_copy`, `tool_analysis` and `batch` keep calls on
Python data cheap. Import from those modules, so that a run loads only the environment that it uses.
"""
