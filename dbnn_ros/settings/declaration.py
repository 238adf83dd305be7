"""How a setting is defined and checked. Parameters, options and docs all derive from this."""

from __future__ import annotations

import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from dbnn_ros.util.errors import SettingError, did_you_mean

T = TypeVar("T")
Group = TypeVar("Group", bound="Checked")


@dataclass(frozen=True)
class Rule:
    """The type is that of the default. A ``live`` setting may change while frames flow.

    Text with ``choices`` or ``any_case`` is turned to lower case before it is checked.
    """

    default: Any
    meaning: str
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    pattern: str = ""
    live: bool = False
    any_case: bool = False

    @property
    def allowed(self) -> str:
        if self.choices:
            return ", ".join(choice or '""' for choice in self.choices)
        return "{} to {}".format(*self.limits) if self.limits else ""

    def check(self, name: str, value: Any) -> Any:
        """The value in its proper type. Text such as ``1e4``, ``TRUE`` or ``a, b`` is read."""
        if isinstance(self.default, bool):
            if str(value).lower() not in ("true", "false"):
                raise SettingError(f"{name} must be true or false, not {value!r}")
            return str(value).lower() == "true"
        if isinstance(self.default, tuple):
            return self._names(name, value)
        if isinstance(self.default, str):
            return self._text(name, value)
        return self._number(name, value)

    def _names(self, name: str, value: Any) -> tuple[str, ...]:
        items = value.split(",") if isinstance(value, str) else [] if value is None else value
        if not isinstance(items, (list, tuple)) or not all(isinstance(i, str) for i in items):
            raise SettingError(f"{name} must be a list of names, not {value!r}")
        names = tuple(self._text(name, item) for item in items if item.strip())
        if len(set(names)) < len(names):
            raise SettingError(f"{name} has a name twice: {list(names)}")
        return names

    def _text(self, name: str, value: Any) -> str:
        if not isinstance(value, str):
            raise SettingError(f"{name} must be text, not {value!r}")
        text = value.strip().lower() if self.choices or self.any_case else value.strip()
        if self.choices and text not in self.choices:
            raise SettingError(f"{name} must be one of {self.allowed}, not {value!r}")
        if self.pattern and not re.fullmatch(self.pattern, text):
            raise SettingError(f"{name} cannot be {value!r}. {self.meaning}")
        return text

    def _number(self, name: str, value: Any) -> float:
        assert self.limits is not None
        whole = isinstance(self.default, int)
        try:
            if isinstance(value, bool) or not isinstance(value, (numbers.Real, str)):
                raise ValueError
            number = float(value)
            if not self.limits[0] <= number <= self.limits[1] or (whole and number % 1):
                raise ValueError
        except ValueError:
            kind = "a whole number" if whole else "a number"
            raise SettingError(f"{name} must be {kind} from {self.allowed}, not {value!r}") from None
        return int(number) if whole else number


def setting(default: T, meaning: str, limits: tuple[float, float] | None = None, **more: Any) -> T:
    """A dataclass field with its Rule."""
    return field(default=default, metadata={"rule": Rule(default, meaning, limits, **more)})


class Checked:
    """Base of frozen dataclasses whose fields are all made by ``setting``."""

    def __post_init__(self) -> None:
        for name, rule in self.rules().items():
            object.__setattr__(self, name, rule.check(name, getattr(self, name)))

    @classmethod
    def rules(cls) -> dict[str, Rule]:
        return {item.name: item.metadata["rule"] for item in fields(cls)}  # type: ignore[arg-type]

    @classmethod
    def check_names(cls, values: Mapping[str, Any]) -> None:
        for name in values:
            if name not in cls.rules():
                raise SettingError(f"there is no setting '{name}'{did_you_mean(name, cls.rules())}")

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of ``values`` that are settings of this group."""
        rules = cls.rules()
        return {name: value for name, value in values.items() if name in rules}

    def changed(self: Group, **values: Any) -> Group:
        self.check_names(values)
        return replace(self, **values) if values else self  # type: ignore[type-var]
