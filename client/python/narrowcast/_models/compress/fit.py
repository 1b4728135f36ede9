"""Chooses the groups of layers that get 8 bits, so that the folder fits a size."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from narrowcast._checkpoints import Plan
from narrowcast._dtypes import bits_of, byte_size
from narrowcast._errors import Error
from narrowcast._steps import Step

Options = dict[str, Any]

# Of the same size, integers come closer to a row of weights than FP8 does.
_WIDE_SCHEMES = ("int8-channel", "fp8-channel")
_ENDS = ("lm_head", "embed_tokens")


def _bytes_by_joint(steps: list[Step]) -> dict[str, int]:
    sizes: dict[str, int] = defaultdict(int)
    for step in steps:
        sizes[step.joint] += sum(
            byte_size(o.dtype, math.prod(o.shape)) for o in step.outputs if step.form
        )
    return sizes


class Fitter:
    """Making one reads no weights, and refuses a size that no choice meets."""

    def __init__(
        self,
        options: Options,
        plan: Callable[[Options], Plan],
        folder_bytes: Callable[[Options], int],
        most: int,
    ) -> None:
        self._plan, self._folder_bytes, self._most = plan, folder_bytes, most
        self.narrowest: Options = options | {"weights_only": True}
        """The options under which no group is widened."""
        first = plan(self.narrowest)
        self._loaders = first.summary()["loaders"]
        self._members: dict[str, list[str]] = defaultdict(list)
        for step in first.describe()["steps"]:
            if step.form and bits_of(step.form.dtype) < 8:
                self._members[step.joint].append(step.name)
        self._wide = next(filter(self._can_mix_with, _WIDE_SCHEMES), None)
        self.has_room_for_all = self._wide is not None and self._fits(self._members)
        if not self.has_room_for_all:
            self._narrow_the_ends()
        if (least := folder_bytes(self.narrowest)) > most:
            raise ValueError(
                f"the folder cannot be made to fit {most:,} bytes; the smallest that it can be in "
                f"this scheme is {least:,} bytes, or {math.ceil(least / 1e5) / 10:.1f}MB"
            )

    @property
    def has_choice(self) -> bool:
        return self._wide is not None and not self.has_room_for_all

    def widened(self, joints: Collection[str], scheme: str | None = None) -> Options:
        """The options that give those groups 8 bits."""
        if not joints:
            return self.narrowest
        names = [
            re.escape(name) + ("\\." if name == joint else "$")
            for joint in joints
            for name in ([joint] if _is_experts(joint) else self._members[joint])
        ]
        choice = f"re:(?:{'|'.join(names)})={scheme or self._wide}"
        return self.narrowest | {"schemes": [*self.narrowest["schemes"], choice]}

    def choose(self, harm: Mapping[str, float]) -> list[str]:
        """The groups to widen: those that remove the most harm for their bytes, while they fit."""
        if not self.has_choice:
            return list(self._members) if self.has_room_for_all else []
        narrow, wide = (
            _bytes_by_joint(self._plan(options).describe()["steps"])
            for options in (self.narrowest, self.widened(self._members))
        )

        def cost(unit: list[str]) -> int:
            return sum(wide[joint] - narrow[joint] for joint in unit)

        def worth(unit: list[str]) -> float:
            return sum(harm.get(joint, 0) for joint in unit) / max(cost(unit), 1)

        room, chosen = self._most - self._folder_bytes(self.narrowest), []
        for unit in sorted(self._units(), key=worth, reverse=True):
            if cost(unit) <= room and worth(unit) > 0:
                chosen.append(unit)
                room -= cost(unit)
        # The headers and the config grow a little too.
        while not self._fits(joints := [joint for unit in chosen for joint in unit]):
            chosen.pop()
        return joints

    def _units(self) -> list[list[str]]:
        """Groups that are widened together. transformers needs one scheme for all experts."""
        experts = list(filter(_is_experts, self._members))
        others = [[joint] for joint in self._members if not _is_experts(joint)]
        if self._is_right(self.widened(experts[:1])):
            return others + [[joint] for joint in experts]
        return [*others, experts]

    def _fits(self, joints: Collection[str]) -> bool:
        return self._folder_bytes(self.widened(joints)) <= self._most

    def _is_right(self, options: Options) -> bool:
        """In every loader that the narrowest is for."""
        with suppress(Error):
            return bool(self._plan(options).summary()["loaders"] == self._loaders)
        return False

    def _can_mix_with(self, scheme: str) -> bool:
        return bool(self._members) and self._is_right(self.widened(self._members, scheme))

    def _narrow_the_ends(self) -> None:
        """8 bits do the head and the embedding little harm, and free many bytes for the rest."""
        for end in _ENDS:
            now = self.narrowest
            if any(end in pattern for pattern in now["include"] + now["schemes"] + now["ignore"]):
                continue
            tried = now | {
                "include": [*now["include"], end],
                "schemes": [*now["schemes"], f"{end}={self._wide or _WIDE_SCHEMES[0]}"],
            }
            if self._is_right(tried) and self._folder_bytes(tried) < self._folder_bytes(now):
                self.narrowest = tried


def _is_experts(joint: str) -> bool:
    return joint.endswith(".experts")
