"""Converts in this process, on the device that the tensor lies on."""
