"""OpenTelemetry traces, read and written.

`reading` is the format. `spans` parses the files, and `grouping` sorts the spans into conversations. `conventions` and
`messages` interpret each span as a model call, tool call or agent, `operations` removes duplicates from their tree,
`pairing` matches tool spans to model requests, and `attempts` turns the tree into steps. `writing` exports a run, with
the names in `providers`.
"""
