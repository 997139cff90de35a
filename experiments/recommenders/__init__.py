"""Accuracy against time, beside the recommenders that a practitioner would pick."""
