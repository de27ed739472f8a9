"""Everything that decides a run, as plain data."""

import dataclasses
import difflib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_rainbow import RainbowDQN
from sb3_rainbow.common import checks
from sb3_rainbow.experiments import snake
from sb3_rainbow.experiments.env_ids import usual_preprocessing
from sb3_rainbow.experiments.user_code import PARTS, imported

_TABLES = ("env_kwargs", "training_env_kwargs", "hyperparameters", "resets")
_COUNTS = {
    **dict.fromkeys(("steps", "n_envs", "validation_games", "eval_games"), 1),
    **dict.fromkeys(("seed", "phase_in_steps", "priming_gradient_steps", "validations"), 0),
}
# Two ways to say one thing. Where settings are laid over others, the later way takes the earlier one's place.
_ALTERNATIVES = (
    ({"learning_rate"}, {"peak_learning_rate"}),
    ({"replay_ratio"}, {"train_freq", "gradient_steps"}),
    ({"target_update_interval"}, {"target_update_gradient_steps"}),
)


@dataclass(frozen=True)
class RunSettings:
    """One training run. docs/command-line.md explains each field."""

    env: str = snake.DEFAULT_ENV
    steps: int = 150_000
    n_envs: int = 1
    seed: int = 0
    algorithm: str | None = None  # None: RainbowDQN.
    policy: str | None = None  # None: chosen from the observation space.
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    training_env_kwargs: dict[str, Any] = field(default_factory=dict)  # Never used in evaluation.
    wrappers: list[str | dict[str, Any]] | None = None
    lane_penalty: float = 0.0
    crash_penalty: float = 0.0
    pocket_penalty: float = 0.0
    phase_in_steps: int = 0
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    peak_learning_rate: float | None = None
    resets: dict[str, Any] = field(default_factory=dict)
    priming_gradient_steps: int = 0
    checkpoint_every: int | None = None
    validations: int = 0
    validation_games: int = 64
    eval_games: int = 256
    eval_max_steps: int | None = None  # None: evaluate()'s default.

    def __post_init__(self) -> None:
        for name, lowest in _COUNTS.items():
            object.__setattr__(self, name, checks.whole_number(name, getattr(self, name), lowest))
        for name in snake.PENALTIES:
            checks.number(name, getattr(self, name), 0)
        if not isinstance(self.env, str):
            raise ValueError(f"env={self.env!r} is not allowed: use an id such as 'CartPole-v1'.")
        for name in ("checkpoint_every", "eval_max_steps"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, checks.whole_number(name, getattr(self, name), 1))
        if not isinstance(self.wrappers, list | None):
            object.__setattr__(self, "wrappers", [self.wrappers])
        if self.peak_learning_rate is not None:
            checks.positive_number("peak_learning_rate", self.peak_learning_rate)
        for name in _TABLES:
            if not isinstance(getattr(self, name), dict):
                raise ValueError(f"{name}={getattr(self, name)!r} is not allowed: set its entries, as {name}.KEY.")

    @property
    def algorithm_class(self) -> Any:
        if self.algorithm in (None, "RainbowDQN"):
            return RainbowDQN
        found = imported("algorithm", self.algorithm)
        if not (isinstance(found, type) and issubclass(found, BaseAlgorithm)):
            raise ValueError(f"algorithm={self.algorithm!r} is not a Stable-Baselines3 algorithm.")
        return found

    @property
    def is_rainbow(self) -> bool:
        return issubclass(self.algorithm_class, RainbowDQN)

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """With ``changes`` merged in. Keys may be dotted, and a key that is no field is a hyperparameter."""
        values = dataclasses.asdict(self)
        for key, value in changes.items():
            path = key.split(".")
            if path[0] not in values:
                _refuse_misspelt_field(path[0], values)
                path.insert(0, "hyperparameters")
            value = _as_stored(key, value)
            for name in reversed(path):
                value = {name: value}
            values = merged(values, value)
        return type(self)(**values)

    def overridden(self, changes: Mapping[str, Any]) -> Self:
        """As :meth:`updated`, and without what the changes take the place of."""
        given = names_of({key: value for key, value in changes.items() if value is not None})
        replaced: set[str] = set()
        for one_way, other_way in _ALTERNATIVES:
            if one_way & given:
                replaced |= other_way
            if other_way & given:
                replaced |= one_way
        old, new = self.hyperparameters, RunSettings().updated(changes).hyperparameters
        for part in PARTS:
            are_tables = isinstance(old.get(part), dict) and isinstance(new.get(part), dict)
            if are_tables and old[part].keys() != new[part].keys():  # They name different classes.
                replaced.add(part)
        if isinstance(new.get("head"), dict):  # These are among its own arguments.
            replaced |= {"n_atoms", "v_min", "v_max"}
        if new.get("distributional") is False:
            replaced.add("head")
        if new.get("head") and old.get("distributional") is False:
            replaced.add("distributional")
        return self.without(replaced).updated(changes)

    def without(self, names: Iterable[str]) -> Self:
        """With the settings of these dotted names back at their defaults."""
        values = dataclasses.asdict(self)
        for name in names:
            is_field = name.partition(".")[0] in _FIELDS
            values = without_entry(values, name if is_field else f"hyperparameters.{name}")
        return type(self)(**values)

    def with_usual_preprocessing(self) -> Self:
        """For a new run. It is spelt out in the settings, so that a folder keeps its own."""
        if self.wrappers is None:
            return self.updated(usual_preprocessing(self.env, self.env_kwargs))
        return dataclasses.replace(self, wrappers=self.wrappers or None)

    def differences(self, new: RunSettings) -> list[str]:
        """Those that would change what the run learns or reports."""
        new = dataclasses.replace(new, checkpoint_every=self.checkpoint_every)
        return _differences(dataclasses.asdict(self), dataclasses.asdict(new))


_FIELDS = {each.name for each in dataclasses.fields(RunSettings)}


def settings_for(preset: str | None, changes: Mapping[str, Any]) -> RunSettings:
    """A preset's settings, with ``changes``."""
    asked = RunSettings().updated(changes)
    recipe = snake.preset(preset, asked)
    settings = RunSettings().updated(recipe).overridden(changes)
    wants_no_wrappers = asked.wrappers == []
    if "wrappers" in recipe and not wants_no_wrappers:
        inner = snake.on_own_board(recipe["wrappers"], settings)
        settings = settings.updated({"wrappers": inner + (asked.wrappers or [])})
    return settings.with_usual_preprocessing()


def dotted_names(table: Mapping[str, Any], with_tables: bool = True) -> set[str]:
    """The name of every entry at every depth: ``{"a.b": {"c": 1}}`` has a.b.c, and the tables a and a.b."""
    names = set()
    for key, value in table.items():
        path = str(key).split(".")
        if with_tables:
            names |= {".".join(path[:depth]) for depth in range(1, len(path) + 1)}
        if isinstance(value, Mapping):
            names |= {f"{key}.{inner}" for inner in dotted_names(value, with_tables)}
        else:
            names.add(str(key))
    return names


def names_of(changes: Mapping[str, Any], with_tables: bool = True) -> set[str]:
    """The dotted names of the settings that ``changes`` give, with hyperparameters under their bare names."""
    return {name.removeprefix("hyperparameters.") for name in dotted_names(changes, with_tables)}


def without_entry(table: Mapping[str, Any], dotted_name: str) -> dict[str, Any]:
    key, _, rest = dotted_name.partition(".")
    if not rest:
        return {name: value for name, value in table.items() if name != key}
    if not isinstance(table.get(key), Mapping):
        return dict(table)
    return {**table, key: without_entry(table[key], rest)}


def _as_stored(key: str, value: Any) -> Any:
    try:
        return json.loads(json.dumps(value))
    except TypeError:
        raise ValueError(f"{key}={value!r} cannot be stored: use numbers, text, lists and tables.") from None


def _differences(old: Any, new: Any, key: str = "") -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        names = dict.fromkeys([*old, *new])
        return [each for name in names for each in _differences(old.get(name), new.get(name), f"{key}.{name}")]
    return [] if old == new else [f"{key[1:]} was {old!r} and is now {new!r}"]


def merged(old: Any, new: Any) -> Any:
    """``new`` laid over ``old``, table by table."""
    if not (isinstance(old, dict) and isinstance(new, Mapping)):
        return new
    return old | {key: merged(old.get(key), value) for key, value in new.items()}


def _refuse_misspelt_field(name: str, fields: Mapping[str, Any]) -> None:
    close = difflib.get_close_matches(name, [*fields, *checks.parameters_of(RainbowDQN)], n=1, cutoff=0.8)
    if close and close[0] in fields:
        raise ValueError(f"There is no setting {name!r}: did you mean {close[0]!r}?")
