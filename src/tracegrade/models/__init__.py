"""Talking to model servers.

`base` has the settings and the `Client` interface, and `connect` makes a client. `chat`, `responses` and `anthropic`
are the wire protocols, built on `client`, `history`, `schemas` and `replies`. `openai` chooses between the first two,
and `litellm` reaches other providers. `http` sends and retries, `admission` limits the rate, and
`failures` and `endings` decide whose fault an error is. `usage` and `prices` count tokens and cost.
Import from those modules: the protocols load aiohttp, which commands without a model do not need.
"""
