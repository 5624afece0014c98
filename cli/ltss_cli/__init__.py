"""The `ltss` command. Heavy libraries are imported inside the commands that need them."""
