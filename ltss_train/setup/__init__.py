"""From a preset, a file and flags to the stages of a run."""
