"""Goals, plans and patches: their form, their references and their validation."""
