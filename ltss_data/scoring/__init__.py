"""Scoring label maps against the truth, without torch."""
