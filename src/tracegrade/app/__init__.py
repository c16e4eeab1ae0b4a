"""An existing app as both agent and environment. It runs unchanged, and is observed at its model requests.

`app.App` is what a suite declares, with `services` in place of outside APIs. An `instance` is one copy of the app: its
`process` (`child` runs inside it, and `startup` guards it), its database and its `folder`. `running` lends an instance
to one attempt, in which `live` forwards the model requests to the server that `agent` chooses, or `scripted` answers
them for a reference or a replay. `protocols` parses each request, `tracker` works out which call owns each result and
change, and `exchanges` stores it.
Before a run, `survey` finds the app's tools, and `logs` the tables that it writes to whatever its model does.
"""
