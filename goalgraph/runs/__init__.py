"""What the engine does with runs: start, resume, rerun, decide and cancel.

`start`, `resume` and `rerun` each build a launch request. A `backend` launches it: it opens the run's kit from
the `resources`, records the opening events, and returns a `handle`, which gives the `result`.
"""
