"""The client's side: starts runs on Temporal, follows them and sends them inputs."""
