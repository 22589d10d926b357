"""The worker's side: the workflow, and the activities that do its jobs and write its decisions."""
