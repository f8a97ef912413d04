"""Distillation: perambulators, elementals, and correlators of any operators that are built from them."""
