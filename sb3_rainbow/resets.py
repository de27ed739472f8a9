"""Resets against primacy bias (Nikishin et al. 2022)."""

import math
from collections.abc import Collection, Iterator
from typing import Any

import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from torch import nn
from torch.nn.utils import parametrize

from sb3_rainbow.common import checks
from sb3_rainbow.common.counting import passes_a_multiple
from sb3_rainbow.common.optimizers import forget_optimizer_state
from sb3_rainbow.policies import RainbowPolicy

Layer = list[nn.Module]  # A weight layer, and the normalisation that follows it.


def _own_parameters(module: nn.Module) -> list[nn.Parameter]:
    """With those that a parametrisation, such as spectral norm, keeps in a child module."""
    own = list(module.parameters(recurse=False))
    if parametrize.is_parametrized(module):
        own += module.get_submodule("parametrizations").parameters()
    return own


def _layers(*modules: nn.Module) -> list[Layer]:
    """From input to output. Frozen layers are left out."""
    layers: list[Layer] = []
    for module in (inner for outer in modules for inner in outer.modules()):
        own = _own_parameters(module)
        if isinstance(module, parametrize.ParametrizationList) or not any(each.requires_grad for each in own):
            continue
        if not hasattr(module, "reset_parameters"):
            raise TypeError(f"{type(module).__name__} has no reset_parameters(), so it cannot be reset: add one.")
        is_normalisation = all(parameter.ndim < 2 for parameter in own)
        if layers and is_normalisation:
            layers[-1].append(module)
        else:
            layers.append([module])
    return layers


def _reinitialise(module: Any) -> None:
    """``reset_parameters`` writes to ``module.weight``. Under spectral or weight norm, that is a derived tensor."""
    with parametrize.cached():
        module.reset_parameters()
        fresh = {name: getattr(module, name) for name in getattr(module, "parametrizations", ())}
    for name, tensor in fresh.items():
        setattr(module, name, tensor)  # torch works back from it to the real parameters.
    if hasattr(module, "weight_orig"):  # torch's older spectral_norm.
        module.weight_orig.copy_(module.weight)


def _stacks(policy: Any) -> Iterator[list[Layer]]:
    """Each path from input to output among a policy's online networks."""
    if hasattr(policy, "q_net"):
        yield _layers(policy.q_net)
    elif hasattr(policy, "actor") and hasattr(policy, "critic"):
        actor = _layers(policy.actor)
        if isinstance(getattr(policy.actor, "log_std", None), nn.Module):
            actor[-2:] = [actor[-2] + actor[-1]]  # SAC's mean and spread are side by side.
        yield actor
        for q_network in policy.critic.q_networks:
            yield _layers(policy.critic.features_extractor, q_network)
    else:
        raise TypeError(f"Cannot reset a {type(policy).__name__}: use RainbowDQN, DQN, SAC or TD3.")


@th.no_grad()
def reset_networks(model: Any, last_layers: int | None = None, shrink: float = 1.0) -> None:
    """Re-initialise the last layers, along with their target copies and their optimiser state."""
    policy = model.policy
    changed = _shares_to_keep(policy, last_layers, shrink)
    for module, kept in changed.items():
        _reset_module(module, kept)
    if isinstance(policy, RainbowPolicy):
        if policy.q_net.output_layer in changed:
            policy.add_initial_bias()
        policy.average.updates = 0  # The old weights are no part of the new ones' average.
        model.discard_prepared_work()
    if last_layers is None and getattr(model, "log_ent_coef", None) is not None:
        _reset_temperature(model)
    _copy_to_targets(policy, changed)
    _forget_optimizer_states(policy, changed)


def _shares_to_keep(policy: Any, last_layers: int | None, shrink: float) -> dict[nn.Module, float]:
    """For each module that changes, how much of its weights it keeps."""
    shares: dict[nn.Module, float] = {}
    for stack in _stacks(policy):
        for depth, layer in enumerate(reversed(stack)):
            kept = 0.0 if last_layers is None or depth < last_layers else shrink
            for module in layer:
                shares[module] = min(kept, shares.get(module, 1.0))
    return {module: kept for module, kept in shares.items() if kept < 1}


def _reset_module(module: nn.Module, kept: float) -> None:
    before = [parameter.clone() for parameter in _own_parameters(module)]
    _reinitialise(module)
    for parameter, old in zip(_own_parameters(module), before, strict=True):
        if not parameter.requires_grad:
            parameter.copy_(old)
        elif kept:
            parameter.lerp_(old, kept)


def _copy_to_targets(policy: Any, changed: Collection[nn.Module]) -> None:
    for name in ("q_net", "actor", "critic"):
        target = getattr(policy, f"{name}_target", None)
        if target is not None:
            for path, module in getattr(policy, name).named_modules():
                if module in changed:
                    target.get_submodule(path).load_state_dict(module.state_dict())


def _forget_optimizer_states(policy: Any, changed: Collection[nn.Module]) -> None:
    for owner in (policy, getattr(policy, "actor", None), getattr(policy, "critic", None)):
        optimizer = getattr(owner, "optimizer", None)
        if optimizer is not None:
            for module in changed:
                forget_optimizer_state(optimizer, _own_parameters(module))


def _reset_temperature(model: Any) -> None:
    """SAC's learned weight on entropy goes back to where it began: "auto" at 1, and "auto_0.1" at 0.1."""
    initial = float(model.ent_coef.partition("_")[2] or 1)
    model.log_ent_coef.fill_(math.log(initial))
    forget_optimizer_state(model.ent_coef_optimizer, [model.log_ent_coef])


class PeriodicResetCallback(BaseCallback):
    """Makes the networks forget, and keeps the replay buffer from which they relearn.

    It works on RainbowDQN and on SB3's DQN, SAC and TD3. Frozen layers stay as they are.

    :param every_gradient_steps: updates between resets
    :param last_layers: how many weight layers to re-initialise, counted from the output; None for all
    :param shrink: the other layers keep this share of their weights, and take the rest from a fresh
        initialisation (shrink and perturb, Ash and Adams 2020). 1 leaves them alone.
    :param max_resets: stop after this many, to leave the run's end for recovery
    """

    def __init__(
        self,
        every_gradient_steps: int,
        last_layers: int | None = None,
        shrink: float = 1.0,
        max_resets: int | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(verbose)
        self.every_gradient_steps = checks.whole_number("every_gradient_steps", every_gradient_steps, 1)
        self.last_layers = None if last_layers is None else checks.whole_number("last_layers", last_layers, 1)
        self.shrink = checks.number("shrink", shrink, 0, 1)
        self.max_resets = None if max_resets is None else checks.whole_number("max_resets", max_resets, 0)

    @property
    def _record(self) -> dict[str, int]:
        # Kept on the model, so that it is saved, and a resumed run resets when an unbroken one would.
        return vars(self.model).setdefault("reset_record", {"count": 0, "at": self.model._n_updates})

    @property
    def n_resets(self) -> int:
        return self._record["count"]

    def _init_callback(self) -> None:
        depth = max(len(stack) for stack in _stacks(self.model.policy))
        if self.last_layers is not None and self.last_layers > depth:
            raise ValueError(f"last_layers={self.last_layers}, but the network has {depth}: use None for all.")

    def _on_rollout_start(self) -> None:
        record = self._record
        updates = self.model._n_updates
        is_due = passes_a_multiple(record["at"], updates, self.every_gradient_steps)
        if is_due and (self.max_resets is None or record["count"] < self.max_resets):
            reset_networks(self.model, self.last_layers, self.shrink)
            record.update(count=record["count"] + 1, at=updates)
            if self.verbose:
                print(f"Reset the networks at gradient step {updates:,}")
        self.logger.record("train/resets", record["count"])

    def _on_step(self) -> bool:
        return True
