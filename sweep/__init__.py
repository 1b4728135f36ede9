"""Loads a tiny quantized model of every architecture, and writes the table of what works."""
