"""narrowcast-calibrate. It needs the package's `calibrate` extra.

A fault in what the user gave is raised as a ValueError or an OSError, whose text names the cause.
"""
