"""OpenTelemetry traces, read and written.

`spans` parses the files, `conventions` and `messages` interpret each span as a model call, tool call or agent,
`operations` removes duplicates from their tree, and `attempts` turns the tree into steps.
"""
