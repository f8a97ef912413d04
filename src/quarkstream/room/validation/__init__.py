"""Predictions beside published figures and measurements."""
