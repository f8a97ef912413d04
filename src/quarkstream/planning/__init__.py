"""Sizing a job: the hop on one chip, scaling on many, and the checks of the models against published figures."""
