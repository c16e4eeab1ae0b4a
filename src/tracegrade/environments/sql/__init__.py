"""Environments whose state is a SQL database, of which each attempt gets a copy.

`environment` and `session` are the same for all engines. `backend` is what an engine implements, as `sqlite` and
`postgres` do. `shared` is a copy that an app's own process connects to.
"""
