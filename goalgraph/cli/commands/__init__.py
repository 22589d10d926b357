"""The commands. `main.COMMANDS` imports a module here only when one of its commands is used.

A command's docstring is its help text. Heavy imports stay inside the functions, so that `--help` is fast.
"""
