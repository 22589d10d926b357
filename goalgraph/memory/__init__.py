"""What a run can draw on besides its goal: documents, long-term memory and the run that it follows up.

Each gives the run tools or a brief for its prompts. `run_memory` and `follow_up` are the entry points.
"""
