"""The logs that coding agents keep of their sessions.

Each agent has a module that fills a `session.Session`. `joining` puts together sessions that span several files.
"""
