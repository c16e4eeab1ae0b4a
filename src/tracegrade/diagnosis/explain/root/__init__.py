"""Finds the message at which a failure began, and whose fault it was.

`finding` is the entry point. `choices` follows a wrong value back, `omissions` a call that was never made, and
`judging` lets a model choose instead. All read the conversation through `dialogue`.
"""
