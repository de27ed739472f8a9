"""RainbowDQN's hyperparameters: each declared once, with its default, its check and what a change to it touches."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

from stable_baselines3.common.type_aliases import Schedule, TrainFreq, TrainFrequencyUnit

from sb3_rainbow.common import checks
from sb3_rainbow.heads import HEADS, Head
from sb3_rainbow.policies.base import pacing
from sb3_rainbow.policies.exploration import EXPLORATIONS, Exploration
from sb3_rainbow.policies.risk import RISKS, Risk
from sb3_rainbow.targets import TARGETS, Target

Algorithm = TypeVar("Algorithm")
Check = Callable[[str, Any], Any]

# SB3's DQN has these, and a user may reach for them.
SB3_NAMES = {
    "target_update_interval": "SB3's counts transitions, and target_update_gradient_steps counts updates",
    "optimize_memory_usage": "the buffer always stores each observation once",
    "exploration_schedule": "set exploration_fraction, exploration_initial_eps and exploration_final_eps",
}
_SET_BY_RATIO = ("train_freq", "gradient_steps")


def _rate(name: str, value: Any) -> Any:
    return value if callable(value) else checks.number(name, value, 0)


def _train_freq(name: str, value: Any) -> TrainFreq:
    count, unit = value if isinstance(value, list | tuple) and len(value) == 2 else (value, "step")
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
    value = built_in[value] if isinstance(_kind(base, built_in, name, value), str) else value
    return value() if isinstance(value, type) else value


_count, _natural = partial(checks.whole_number, low=1), partial(checks.whole_number, low=0)
_fraction = partial(checks.number, low=0, high=1)


def _declare(check: Check, default: Any = None, *, touches: str = "", needs: str = "") -> Any:
    """:param touches: the part that must hear of a change. "weights" are fixed, and "pacing" follows the envs' number.
    :param needs: a property of :class:`Hyperparameters`, without which this one has no effect
    """
    return field(default=default, metadata={"check": check, "touches": touches, "needs": needs})


@dataclass
class Hyperparameters:
    """RainbowDQN's arguments, in order. The policy fills in its defaults for None. Those not listed here are SB3's.

    :param learning_rate: a constant or a schedule; by default it decays over the run's second half
    :param buffer_size: in transitions, over all envs
    :param learning_starts: transitions in the buffer before the first update
    :param train_freq: vector steps between rounds of ``gradient_steps`` updates
    :param n_steps: steps of reward in each return; 1 turns n-step returns off
    :param target_update_gradient_steps: updates between copies to the target network
    :param double: let the online network choose the next action, and the target network value it
    :param dueling: learn the state's value and the actions' advantages apart
    :param noisy: explore with noisy layers; off: epsilon-greedy, drawn per env
    :param distributional: learn the return's distribution (C51); off: its mean, under a Huber loss
    :param prioritized: replay transitions in proportion to their loss
    :param head: what the outputs mean, in place of ``distributional``: a name, a class or an instance
    :param target: what they are trained towards, in place of ``double``; given as ``head`` is
    :param exploration: how actions are picked in training; given as ``head`` is
    :param risk: ranks actions by more than their mean return; given as ``head`` is
    :param use_masking: never take, or bootstrap from, an action that the env's masks forbid
    :param n_atoms: points in the head's distribution
    :param v_min: the support's low end; None fits it to the returns as training goes
    :param v_max: the support's high end; None likewise
    :param alpha: the exponent on priorities
    :param beta_initial: where the importance weights' exponent starts, on its way to 1
    :param beta_anneal_steps: gradient steps until beta is 1; by default, as many as the run will make
    :param planned_timesteps: the whole budget in transitions, when it is spent over several ``learn()`` calls
    :param cuda_graph: on a GPU, compile the loss and replay it as a CUDA graph
    :param replay_ratio: transitions trained on for each one collected; sets ``train_freq`` and ``gradient_steps``
    """

    learning_rate: float | Schedule = _declare(_rate)
    buffer_size: int = _declare(_count, touches="replay pacing")
    learning_starts: int = _declare(_natural, touches="pacing")
    batch_size: int = _declare(_count, touches="pacing")
    tau: float = _declare(partial(checks.positive_number, high=1), 1.0)
    gamma: float = _declare(_fraction, touches="returns")
    train_freq: TrainFreq = _declare(_train_freq, touches="pacing")
    gradient_steps: int = _declare(partial(checks.whole_number, low=-1), touches="pacing")
    n_steps: int = _declare(_count, touches="returns")
    target_update_gradient_steps: int = _declare(_count)
    double: bool = _declare(checks.switch, True, needs="has_default_target")
    dueling: bool = _declare(checks.switch, True, touches="weights")
    noisy: bool = _declare(checks.switch, True, touches="weights")
    distributional: bool = _declare(checks.switch, True, touches="weights")
    prioritized: bool = _declare(checks.switch, True, touches="replay")
    head: str | type[Head] | Head | None = _declare(partial(_kind, Head, HEADS), touches="weights")
    target: Target | None = _declare(partial(_part, Target, TARGETS))
    exploration: Exploration | None = _declare(partial(_part, Exploration, EXPLORATIONS))
    risk: Risk | None = _declare(partial(_part, Risk, RISKS), touches="risk")
    use_masking: bool = _declare(checks.switch, False, touches="weights")
    n_atoms: int = _declare(partial(checks.whole_number, low=2), 51, touches="weights")
    v_min: float | None = _declare(checks.number, touches="range", needs="has_range")
    v_max: float | None = _declare(checks.number, touches="range", needs="has_range")
    alpha: float = _declare(partial(checks.number, low=0), touches="replay", needs="prioritized")
    beta_initial: float = _declare(_fraction, 0.4, touches="beta", needs="prioritized")
    beta_anneal_steps: int | None = _declare(_count, touches="beta", needs="prioritized")
    planned_timesteps: int | None = _declare(_count)
    exploration_fraction: float = _declare(_fraction, 0.1, touches="epsilon", needs="uses_epsilon")
    exploration_initial_eps: float = _declare(_fraction, 1.0, touches="epsilon", needs="uses_epsilon")
    exploration_final_eps: float = _declare(_fraction, needs="uses_epsilon")
    max_grad_norm: float = _declare(checks.positive_number, 10.0)
    replay_buffer_class: type | None = _declare(_class, touches="replay")
    replay_buffer_kwargs: dict[str, Any] | None = _declare(_table, touches="replay")
    policy_kwargs: dict[str, Any] | None = _declare(_table, touches="weights")
    stats_window_size: int | None = _declare(_count)
    seed: int | None = _declare(_natural, touches="seed")
    cuda_graph: bool = _declare(checks.switch, False)
    replay_ratio: float | None = _declare(partial(checks.number, low=1e-3))

    def __post_init__(self) -> None:
        for each in fields(self):
            if (value := getattr(self, each.name)) is not None or each.default is not None:
                setattr(self, each.name, each.metadata["check"](each.name, value))
        self.policy_kwargs, self.replay_buffer_kwargs = self.policy_kwargs or {}, self.replay_buffer_kwargs or {}
        for name in ("n_steps", "gamma", "alpha"):  # Where SB3 users are used to putting these.
            self._take(name, self.replay_buffer_kwargs, name, "replay_buffer_kwargs")
        self._take("learning_rate", self.policy_kwargs.get("optimizer_kwargs") or {}, "lr", "optimizer_kwargs")
        if None not in (self.v_min, self.v_max) and not self.v_min < self.v_max:  # type: ignore[operator]
            raise ValueError(f"v_min={self.v_min} must be below v_max={self.v_max}.")
        if not isinstance(self._head_kind(), type) and (self.n_atoms, self.v_min, self.v_max) != (
            Hyperparameters.n_atoms,
            None,
            None,
        ):
            raise ValueError("This head is already built: give n_atoms, v_min and v_max to its own constructor.")
        if not self.distributional and self.head not in (None, "scalar"):
            raise ValueError(f"distributional=False means the scalar head, not head={self.head!r}: give only one.")

    def _take(self, name: str, table: dict[str, Any], key: str, table_name: str) -> None:
        if key in table:
            value = DECLARED[name]["check"](name, table.pop(key))
            if getattr(self, name) not in (None, value):
                raise ValueError(f"{name} is given twice, and differently: drop it from {table_name}.")
            setattr(self, name, value)

    def filled(self, defaults: Mapping[str, Any], n_envs: int, names: Collection[str] = ()) -> "Hyperparameters":
        """With a policy's defaults in place of None, for these names or all. A switch that is off outranks a part."""
        switches = {"head": self.distributional, "target": self.double, "exploration": self.noisy}
        switches["risk"] = self.distributional and self.head in (None, "categorical")  # Others may have no spread.
        wanted = [name for name in names or defaults if name in defaults and switches.get(name, True)]
        values = vars(self) | {name: defaults[name] for name in wanted if vars(self)[name] is None}
        if self.replay_ratio is not None:
            if any(vars(self)[name] is not None for name in _SET_BY_RATIO if name in (names or defaults)):
                raise ValueError("replay_ratio sets train_freq and gradient_steps: give it or them, not both.")
            values |= pacing(self.replay_ratio * n_envs / values["batch_size"])
        return Hyperparameters(**values)

    def changed(
        self, changes: Mapping[str, Any], defaults: Mapping[str, Any], n_envs: int
    ) -> tuple["Hyperparameters", set[str]]:
        """New hyperparameters, and the parts that must hear of them. What could have no effect is refused."""
        refuse_unknown(changes)
        is_paced_by_hand = any(changes.get(name) is not None for name in _SET_BY_RATIO)
        kept: dict[str, Any] = {"replay_ratio": None if is_paced_by_hand else self.replay_ratio}
        changes = kept | dict(changes)
        new, touched = Hyperparameters(**vars(self) | changes).filled(defaults, n_envs, changes), set()
        for name in (name for name in NAMES if getattr(new, name) != getattr(self, name)):
            touched |= set(DECLARED[name]["touches"].split())
            if "weights" in touched:
                raise ValueError(f"The weights need {name}={getattr(self, name)!r}, not {getattr(new, name)!r}.")
            if (needs := DECLARED[name]["needs"]) and not getattr(new, needs):
                raise ValueError(f"Changing {name} would have no effect on this model, since {_UNMET[needs]}.")
        return new, touched

    @property
    def optimize_memory_usage(self) -> bool:
        """SB3's ``learn()`` asks."""
        return False

    @property
    def has_default_target(self) -> bool:
        return self.target is None

    @property
    def has_chosen_exploration(self) -> bool:
        return self.exploration is not None or not self.noisy

    @property
    def uses_epsilon(self) -> bool:
        if self.exploration is None:
            return not self.noisy
        return self.exploration.uses_epsilon

    @property
    def has_range(self) -> bool:
        kind = self._head_kind()
        return isinstance(kind, type) and "v_min" in checks.parameters_of(kind)

    def _head_kind(self) -> Any:
        head = self.head or ("categorical" if self.distributional else "scalar")
        return HEADS[head] if isinstance(head, str) else head

    def policy_arguments(self, policy_class: type) -> dict[str, Any]:
        given, ours = self.policy_kwargs or {}, {"dueling": self.dueling, "noisy": self.noisy, "risk": self.risk}
        for name in given.keys() & set(NAMES):
            raise ValueError(f"policy_kwargs has {name!r}: set it through RainbowDQN's own arguments.")
        checks.known_names("policy_kwargs has no key", given, checks.parameters_of(policy_class))
        return given | ours | {"head": self._make_head()}

    def _make_head(self) -> Head:
        kind = self._head_kind()
        if not isinstance(kind, type):
            return copy.deepcopy(kind)
        return kind(
            **{name: getattr(self, name) for name in {"n_atoms", "v_min", "v_max"} & checks.parameters_of(kind)}
        )


_UNMET = {
    "has_default_target": "it was given a target",
    "has_range": "its head takes no range from it",
    "prioritized": "its replay is not prioritised",
    "uses_epsilon": "it does not explore by epsilon (exploration='epsilon_greedy' would)",
}
DECLARED = {each.name: each.metadata for each in fields(Hyperparameters)}
NAMES = tuple(DECLARED)
PACING = tuple(name for name in NAMES if "pacing" in DECLARED[name]["touches"])


def refuse_unknown(given: Mapping[str, Any]) -> None:
    checks.known_names("RainbowDQN has no hyperparameter", given, NAMES, SB3_NAMES)


def as_attributes(algorithm: type[Algorithm]) -> type[Algorithm]:
    """Make each hyperparameter an attribute of the class, assigned through its ``configure``, and show it in help()."""

    def attribute(name: str) -> property:
        def assign(model: Any, value: Any) -> None:
            if "policy" in vars(model):
                model.configure(**{name: value})
            elif "hyperparameters" in vars(model):  # Before that, SB3's constructor is assigning its own defaults.
                model.hyperparameters = Hyperparameters(**vars(model.hyperparameters) | {name: value})

        return property(attrgetter(f"hyperparameters.{name}"), assign)

    for name in (*NAMES, *SB3_NAMES):
        setattr(algorithm, name, attribute(name))
    own = list(inspect.signature(algorithm.__init__).parameters.values())
    named = [each for each in own if each.kind is each.KEYWORD_ONLY]
    declared = inspect.signature(Hyperparameters).parameters.values()
    algorithm.__init__.__signature__ = inspect.Signature([*own[:3], *declared, *named])  # type: ignore[attr-defined]
    return algorithm
