"""Distillation in a job."""
