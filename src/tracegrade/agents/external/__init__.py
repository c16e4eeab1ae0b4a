"""Agents outside this process, which reach the task's tools over MCP and their model through a proxy.

`agent` starts a `command` or calls one over `http`. `mcp_endpoint` serves the tools, and `proxy` forwards model
requests to an `upstream` and reads its `replies`. `rewriting` applies `--texts` to a request. For `--reuse`,
`stored_replies` keeps each reply, and `events` writes one as a stream.
"""
