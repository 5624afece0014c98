"""Using a trained run: labels, probabilities, scores and calibration."""
