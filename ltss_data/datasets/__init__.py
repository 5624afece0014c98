"""Opened datasets and manifests, and what is done with a whole one."""
