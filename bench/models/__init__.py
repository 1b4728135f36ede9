"""Whole checkpoints: their time, memory and quality."""
