"""Importing this registers Narrowcast's operators with torch, as loading an exported program needs.

Any call that is traced does so by itself.
"""

from narrowcast._torch import traced as _traced  # noqa: F401
