"""The stated limits. Past one of them the answer is a quick refusal that names it."""

MAX_GOAL_BYTES = 64 * 2**20
MAX_NESTING = 100
MAX_RUN_STEPS = 100_000
MAX_SUBGOAL_DEPTH = 3
MAX_LOOP_ROUNDS = 50
MAX_OUTPUT_BYTES = 64 * 2**20
MAX_CODE_CHARS = 100_000
MAX_CODE_BYTES = 512 * 2**20  # of memory
MAX_CODE_CALLS = 1000  # of tools, in one attempt at a step
