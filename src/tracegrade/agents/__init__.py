"""The kinds of agent that a run can evaluate, and what records them.

Each implements `base.Agent` and acts through a `recorder.Recorder`, which keeps the trace and enforces the budgets.
`tool_loop` is the built-in agent, `function` runs a user's function, `frameworks` adapts agent frameworks to that, and
`external` reaches a command or a URL. `stepping` groups such an agent's calls into steps, and `sources` computes
digests of its code. `model_calls` logs requests for `--reuse`, and `texts` holds the prompts and descriptions of
`--texts`.
"""
