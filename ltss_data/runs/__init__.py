"""A stored run, as far as it can be read without torch."""
