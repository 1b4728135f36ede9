"""Runs models in transformers, which no other part imports. It needs the `calibrate` extra.

A fault in what the user gave is raised as a ValueError or an OSError, whose text names the cause.
"""
