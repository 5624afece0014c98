"""Learning from photos without masks: a teacher labels them, and the run keeps those pseudo-labels."""
