"""What a killed run loses or repeats."""
