"""The library: a module for each command, with the functions behind it. The top-level package exports them."""
