"""RainbowDQN's hyperparameters: each one's check, what it needs to have an effect, and what a change to it touches."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

from stable_baselines3.common.type_aliases import Schedule, TrainFreq, TrainFrequencyUnit

from sb3_rainbow.common import checks
from sb3_rainbow.heads import HEADS, Head, ScalarHead
from sb3_rainbow.policies.defaults import USUAL_ATOMS, pacing
from sb3_rainbow.policies.exploration import EXPLORATIONS, EpsilonGreedy, Exploration, Greedy
from sb3_rainbow.policies.risk import RISKS, Neutral, Risk
from sb3_rainbow.targets import TARGETS, DoubleQ, MaxQ, Target

Check = Callable[[str, Any], Any]

# SB3's DQN has this attribute, and a user may reach for it.
SB3_NAMES = {"exploration_schedule": "set exploration_fraction, exploration_initial_eps and exploration_final_eps"}
EPSILON_NAMES = ("exploration_fraction", "exploration_initial_eps", "exploration_final_eps")
_SUPPORT_NAMES = ("n_atoms", "v_min", "v_max")
_HEADS_WITH_A_DEFAULT_RISK = (None, "categorical", "centred")  # Others may have no spread.
_SET_BY_RATIO = ("train_freq", "gradient_steps")
_TARGET_PERIODS = ("target_update_gradient_steps", "target_update_interval")


def _rate(name: str, value: Any) -> Any:
    return value if callable(value) else checks.number(name, value, 0)


def _train_freq(name: str, value: Any) -> TrainFreq:
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    count, unit = value if is_pair else (value, "step")
    if getattr(unit, "value", unit) not in ("step", "episode"):
        raise ValueError(f"{name}={value!r} is not allowed: its unit must be 'step' or 'episode'.")
    return TrainFreq(checks.whole_number(name, count, 1), TrainFrequencyUnit(unit))


def _table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{name}={value!r} is not allowed: use a dict.")
    return checks.plain(dict(value))


def _class(name: str, value: Any) -> type:
    if not isinstance(value, type):
        raise ValueError(f"{name}={value!r} is not allowed: use a class.")
    return value


def _kind(base: type, built_in: Mapping[str, type], name: str, value: Any) -> Any:
    """A name in ``built_in``, a subclass of ``base``, or an instance of one."""
    is_own = issubclass(value if isinstance(value, type) else type(value), base)
    if not is_own and not (isinstance(value, str) and value in built_in):
        raise ValueError(f"{name}={value!r} is unknown: use {', '.join(built_in)}, or your own {base.__name__}.")
    return value


def _part(base: type, built_in: Mapping[str, type], name: str, value: Any) -> Any:
    """An instance, from anything that :func:`_kind` allows."""
    if isinstance(_kind(base, built_in, name, value), str):
        value = built_in[value]
    return value() if isinstance(value, type) else value


_count = partial(checks.whole_number, low=1)
_natural = partial(checks.whole_number, low=0)
_fraction = partial(checks.number, low=0, high=1)


def _declare(check: Check, default: Any = None, *, touches: str = "", needs: str = "") -> Any:
    """:param touches: the part that must hear of a change. "weights" are fixed, and "pacing" follows the envs' number.
    :param needs: a property of :class:`Hyperparameters`, without which this one has no effect
    """
    return field(default=default, metadata={"check": check, "touches": touches, "needs": needs})


@dataclass
class Hyperparameters:
    """The arguments of :class:`~sb3_rainbow.RainbowDQN`, which documents them. A policy has the defaults for None."""

    learning_rate: float | Schedule = _declare(_rate)
    buffer_size: int = _declare(_count, touches="replay pacing")
    learning_starts: int = _declare(_natural, touches="pacing")
    batch_size: int = _declare(_count, touches="pacing")
    tau: float = _declare(partial(checks.positive_number, high=1), 1.0)
    gamma: float = _declare(_fraction, touches="returns")
    train_freq: TrainFreq = _declare(_train_freq, touches="pacing")
    gradient_steps: int = _declare(partial(checks.whole_number, low=-1), touches="pacing")
    n_steps: int = _declare(_count, touches="returns")
    target_update_gradient_steps: int | None = _declare(_count)
    double: bool = _declare(checks.switch, True, touches="returns", needs="has_default_target")
    dueling: bool = _declare(checks.switch, True, touches="weights")
    noisy: bool = _declare(checks.switch, True, touches="weights")
    distributional: bool = _declare(checks.switch, True, touches="weights")
    prioritized: bool = _declare(checks.switch, True, touches="replay")
    head: str | type[Head] | Head | None = _declare(partial(_kind, Head, HEADS), touches="weights")
    target: Target | None = _declare(partial(_part, Target, TARGETS), touches="returns")
    exploration: Exploration | None = _declare(partial(_part, Exploration, EXPLORATIONS))
    risk: Risk | None = _declare(partial(_part, Risk, RISKS), touches="returns", needs="can_weigh_risk")
    use_masking: bool = _declare(checks.switch, False, touches="built")
    n_atoms: int = _declare(partial(checks.whole_number, low=2), touches="weights", needs="has_atoms")
    v_min: float | None = _declare(checks.number, touches="range", needs="has_range")
    v_max: float | None = _declare(checks.number, touches="range", needs="has_range")
    alpha: float = _declare(partial(checks.number, low=0), touches="replay", needs="prioritized")
    beta_initial: float = _declare(_fraction, touches="beta", needs="prioritized")
    beta_anneal_steps: int | None = _declare(_count, touches="beta", needs="prioritized")
    planned_timesteps: int | None = _declare(_count)
    exploration_fraction: float | None = _declare(_fraction, touches="epsilon", needs="uses_epsilon")
    exploration_initial_eps: float = _declare(_fraction, touches="epsilon", needs="uses_epsilon")
    exploration_final_eps: float = _declare(_fraction, needs="uses_epsilon")
    max_grad_norm: float = _declare(checks.positive_number, 10.0)
    replay_buffer_class: type | None = _declare(_class, touches="replay")
    replay_buffer_kwargs: dict[str, Any] | None = _declare(_table, touches="replay")
    policy_kwargs: dict[str, Any] | None = _declare(_table, touches="weights")
    stats_window_size: int | None = _declare(_count)
    seed: int | None = _declare(_natural, touches="seed")
    cuda_graph: bool = _declare(checks.switch, True)
    replay_ratio: float | None = _declare(partial(checks.number, low=1e-3))
    compile: bool = _declare(checks.switch, False)
    target_update_interval: int | None = _declare(_count)
    averaged_updates: int = _declare(_count, 1000)
    cut_n_steps: bool = _declare(checks.switch, needs="has_long_returns")
    search_updates: int = _declare(_natural, 1000, needs="searches_for_a_first_reward")
    optimize_memory_usage: bool = _declare(checks.switch, False, touches="replay")

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if value is not None or each.default is not None:
                setattr(self, each.name, each.metadata["check"](each.name, value))
        self.policy_kwargs = self.policy_kwargs or {}
        self.replay_buffer_kwargs = self.replay_buffer_kwargs or {}
        for name in ("n_steps", "gamma", "alpha"):  # Where SB3 users are used to putting these.
            self._take(name, self.replay_buffer_kwargs, name, "replay_buffer_kwargs")
        self._take("learning_rate", self.policy_kwargs.get("optimizer_kwargs") or {}, "lr", "optimizer_kwargs")
        self._refuse_conflicts()

    def _take(self, name: str, table: dict[str, Any], key: str, table_name: str) -> None:
        if key in table:
            value = DECLARED[name].metadata["check"](name, table.pop(key))
            if getattr(self, name) not in (None, value):
                raise ValueError(f"{name} is given twice, and differently: drop it from {table_name}.")
            setattr(self, name, value)

    def _refuse_conflicts(self) -> None:
        if self.v_min is not None and self.v_max is not None and self.v_min >= self.v_max:
            raise ValueError(f"v_min={self.v_min} must be below v_max={self.v_max}.")
        if isinstance(self._head_kind(), Head) and any(map(self._is_stated, _SUPPORT_NAMES)):
            raise ValueError("This head is already built: give n_atoms, v_min and v_max to its own constructor.")
        if not self.distributional and self.head not in (None, "scalar"):
            raise ValueError(f"distributional=False means the scalar head, not head={self.head!r}: give only one.")
        if all(map(self._is_stated, _TARGET_PERIODS)):
            raise ValueError("target_update_interval and target_update_gradient_steps set one period: give only one.")

    def _is_stated(self, name: str) -> bool:
        # A model holds the usual number of atoms whatever its head, so that number conflicts with nothing.
        unstated = (None, USUAL_ATOMS) if name == "n_atoms" else (DECLARED[name].default,)
        return getattr(self, name) not in unstated

    # Defaults and changes

    def for_a_new_model(self, defaults: Mapping[str, Any], n_envs: int) -> Hyperparameters:
        """With a policy's defaults in place of None. What was stated and could have no effect is refused."""
        stated = [name for name in NAMES if self._is_stated(name)]
        asks_for_epsilon = self.exploration is None and self.noisy and any(name in stated for name in EPSILON_NAMES)
        asked = replace(self, exploration=EpsilonGreedy()) if asks_for_epsilon else self
        asks_for_c51 = any(getattr(self, name) is not None for name in _SUPPORT_NAMES)
        if asks_for_c51 and "head" in defaults:
            defaults = {**defaults, "head": "categorical"}
        new = asked._filled(defaults, n_envs, list(defaults))
        new._refuse_ineffective([*stated, *new._stated_keys()])
        return new

    def changed(
        self, changes: Mapping[str, Any], defaults: Mapping[str, Any], n_envs: int
    ) -> tuple[Hyperparameters, set[str]]:
        """New hyperparameters, and the parts that must hear of them. What could have no effect is refused."""
        refuse_unknown(changes)
        stated = {name for name, value in changes.items() if value is not None}
        implied: dict[str, Any] = {"replay_ratio": None if stated.intersection(_SET_BY_RATIO) else self.replay_ratio}
        if stated.intersection(_TARGET_PERIODS) or "target_update_interval" in changes:
            implied |= dict.fromkeys(_TARGET_PERIODS)  # Either takes the other's place.
        changes = implied | dict(changes)
        new = replace(self, **changes)._filled(defaults, n_envs, changes)

        different = [name for name in NAMES if getattr(new, name) != getattr(self, name)]
        touched = set()
        for name in different:
            touched.update(DECLARED[name].metadata["touches"].split())
            if "built" in touched:
                raise ValueError(f"{name} cannot be changed once the model is built: make a new model.")
            if "weights" in touched:
                raise ValueError(f"The weights need {name}={getattr(self, name)!r}, not {getattr(new, name)!r}.")
        new_keys = [key for key in new._stated_keys() if key not in self._stated_keys()]
        new._refuse_ineffective([name for name in different if name in stated] + new_keys)
        return new, touched

    def _filled(self, defaults: Mapping[str, Any], n_envs: int, names: Collection[str]) -> Hyperparameters:
        """With a policy's defaults in place of None, for these names. A switch that is off outranks a default part."""
        is_allowed = {
            "head": self.distributional,
            "target": self.double,
            "exploration": self.noisy,
            "risk": self.distributional and self.head in _HEADS_WITH_A_DEFAULT_RISK,
            "target_update_gradient_steps": self.target_update_interval is None,
        }
        missing = [name for name in names if name in defaults and getattr(self, name) is None]
        values = {name: defaults[name] for name in missing if is_allowed.get(name, True)}
        if self.replay_ratio is not None:
            if any(name in names and getattr(self, name) is not None for name in _SET_BY_RATIO):
                raise ValueError("replay_ratio sets train_freq and gradient_steps: give it or them, not both.")
            values |= pacing(self.replay_ratio * n_envs / (self.batch_size or values["batch_size"]))
        return replace(self, **values)

    # What has an effect

    def ineffective(self) -> dict[str, str]:
        """The settings that this model makes no use of, each with the reason. Keys of a table are dotted."""
        needs = {name: DECLARED[name].metadata["needs"] for name in NAMES} | _NEEDS_OF_KEYS
        return {name: _UNMET[need] for name, need in needs.items() if need and not getattr(self, need)}

    def _stated_keys(self) -> list[str]:
        tables = ("policy_kwargs", "replay_buffer_kwargs")
        return [f"{table}.{key}" for table in tables for key, value in getattr(self, table).items() if value]

    def _refuse_ineffective(self, names: Collection[str]) -> None:
        for name, reason in self.ineffective().items():
            if name in names:
                raise ValueError(f"{name} would have no effect on this model, since {reason}: leave it out.")

    @property
    def has_default_target(self) -> bool:
        return self.target is None

    @property
    def has_long_returns(self) -> bool:
        return self.n_steps != 1

    @property
    def has_range(self) -> bool:
        return "v_min" in self._head_parameters()

    @property
    def has_atoms(self) -> bool:
        return "n_atoms" in self._head_parameters()

    @property
    def can_weigh_risk(self) -> bool:
        return self.risk in (None, Neutral()) or not self._has_scalar_head()

    @property
    def uses_epsilon(self) -> bool:
        return self.chosen_exploration().uses_epsilon

    @property
    def leaves_beta_to_the_buffer(self) -> bool:
        return not self.prioritized

    # What they stand for

    @property
    def searches_for_a_first_reward(self) -> bool:
        return self.exploration is None and self.noisy

    @property
    def epsilon_follows_budget(self) -> bool:
        return self.exploration_fraction is not None or self.planned_timesteps is not None

    def parts(self) -> dict[str, bool]:
        """Rainbow's six parts, and whether each is on. Any head that learns a distribution counts as that part."""
        return {
            "double Q": isinstance(self.chosen_target(), DoubleQ),
            "dueling": self.dueling,
            "distributional": not self._has_scalar_head(),
            "noisy layers": self.noisy,
            "n-step returns": self.n_steps > 1,
            "prioritised replay": self.prioritized,
        }

    def transitions_per_update(self, n_envs: int) -> float:
        """An episode is counted as one step here, since its length is unknown."""
        if self.gradient_steps <= 0:
            return 1
        return self.train_freq.frequency * n_envs / self.gradient_steps

    def target_period(self, n_envs: int) -> float:
        """Updates between copies to the target network."""
        if self.target_update_gradient_steps is not None:
            return self.target_update_gradient_steps
        return max(self.target_update_interval or 0, n_envs) / self.transitions_per_update(n_envs)

    def chosen_exploration(self) -> Exploration:
        return self.exploration or (Greedy() if self.noisy else EpsilonGreedy())

    def chosen_target(self) -> Target:
        return self.target or (DoubleQ() if self.double else MaxQ())

    def policy_arguments(self, policy_class: type) -> dict[str, Any]:
        given = self.policy_kwargs or {}
        for name in given.keys() & set(NAMES):
            raise ValueError(f"policy_kwargs has {name!r}: set it through RainbowDQN's own arguments.")
        checks.known_names("policy_kwargs has no key", given, checks.parameters_of(policy_class))
        return given | {"dueling": self.dueling, "noisy": self.noisy, "risk": self.risk, "head": self._make_head()}

    def _head_kind(self) -> Any:
        """A class, or a head that is already built."""
        head = self.head or ("categorical" if self.distributional else "scalar")
        return HEADS[head] if isinstance(head, str) else head

    def _has_scalar_head(self) -> bool:
        kind = self._head_kind()
        return kind is ScalarHead or type(kind) is ScalarHead

    def _head_parameters(self) -> set[str]:
        """The hyperparameters that the head's constructor takes."""
        kind = self._head_kind()
        return checks.parameters_of(kind) & set(_SUPPORT_NAMES) if isinstance(kind, type) else set()

    def _make_head(self) -> Head:
        kind = self._head_kind()
        if isinstance(kind, Head):
            return copy.deepcopy(kind)
        return kind(**{name: getattr(self, name) for name in self._head_parameters()})


_NEEDS_OF_KEYS = {
    "policy_kwargs.noisy_sigma": "noisy",
    "policy_kwargs.separate_streams": "dueling",
    "replay_buffer_kwargs.beta": "leaves_beta_to_the_buffer",
}
_UNMET = {
    "can_weigh_risk": "its head learns no distribution",
    "dueling": "it has no dueling streams",
    "has_atoms": "its head takes no atoms from it",
    "has_default_target": "it was given a target",
    "has_long_returns": "its returns have one step",
    "has_range": "its head takes no range from it",
    "leaves_beta_to_the_buffer": "it sets beta itself, from beta_initial",
    "noisy": "its layers are not noisy",
    "prioritized": "its replay is not prioritised",
    "searches_for_a_first_reward": "it has epsilon or another exploration in place of the default random moves",
    "uses_epsilon": "it does not explore by epsilon (exploration='epsilon_greedy' would)",
}
DECLARED = {each.name: each for each in fields(Hyperparameters)}
NAMES = tuple(DECLARED)
PACING = tuple(name for name in NAMES if "pacing" in DECLARED[name].metadata["touches"])


def refuse_unknown(given: Collection[str], others: Collection[str] = ()) -> None:
    """:param others: names that are allowed too"""
    checks.known_names("RainbowDQN has no hyperparameter", given, [*NAMES, *others], SB3_NAMES)
