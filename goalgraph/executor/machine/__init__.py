"""The scheduler: a pure state machine, `apply(state, event) -> commands`, shared by every driver."""
