"""The domains of tau2-bench (sierra-research/tau2-bench), loaded from its own data files.

Retail and airline have tools written here. Telecom and banking run on an installed tau2 package, in `bridged`.
"""
