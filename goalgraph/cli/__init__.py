"""The command line, a thin client of the engine.

`main` picks one of the `commands`. A command reads its `options` and `inputs`, and uses the engine through
the `runner`. `display` holds what the user sees, and `process` controls the streams, signals and exit.
"""
