"""Rainbow's update (Hessel et al. 2018, https://arxiv.org/abs/1710.02298), as functions of tensors.

They take fixed shapes, are given their random numbers, and never read a value back to the host. So the same code can
run as written, as a CUDA graph, or compiled.
"""

from typing import Any, NamedTuple

import torch as th

from sb3_rainbow.heads import Returns
from sb3_rainbow.networks import Noise, QNetwork
from sb3_rainbow.policies import RainbowPolicy
from sb3_rainbow.targets import Batch, Networks, Target, of_actions


class Minibatch(NamedTuple):
    """All that one update needs."""

    inputs: Any
    actions: th.Tensor  # (n,)
    targets: Any  # The returns to train towards, as the head has encoded them.
    weights: th.Tensor  # (n,) importance weights, whose largest is 1.
    noise: Noise


class UpdateResult(NamedTuple):
    priorities: th.Tensor  # (n,)
    outputs: th.Tensor  # (n, outputs per action) for the actions taken, before the update.
    loss: th.Tensor
    gradient_norm: th.Tensor  # Before clipping.


class Learner:
    """Trains a policy's online network.

    :param policy: holds the networks, the head and the optimiser, where SB3 looks for them
    :param target: the rule for the returns to train towards, such as double Q-learning
    :param max_grad_norm: longer gradients are scaled down to this length
    """

    def __init__(self, policy: RainbowPolicy, target: Target, max_grad_norm: float) -> None:
        self.policy = policy
        self.target = target
        self.max_grad_norm = max_grad_norm

    @th.no_grad()
    def compute_targets(
        self, batch: Batch, online: QNetwork, online_noise: Noise, target_noise: Noise
    ) -> tuple[Returns, Any]:
        """The returns to train towards, both as they are and as the head's loss takes them.

        :param online: the online network, or a recent copy of it
        """
        networks = Networks(self.policy, online, online_noise, target_noise)
        # d_t = (R_t + gamma_t * z, p_target(S_t+n, a*)): the n-step distribution of "The Integrated Agent".
        returns = self.target(batch, networks)
        # Phi_z d_t: for C51, the projection onto the support (Bellemare et al. 2017, equation 7).
        return returns, self.policy.head.encode(returns)

    def update(self, minibatch: Minibatch) -> UpdateResult:
        """One gradient step."""
        policy = self.policy
        inputs, actions, targets, weights, noise = minibatch

        # p(S_t, A_t), from dueling streams of noisy layers (equation 4).
        outputs = of_actions(policy.outputs(policy.q_net, inputs, noise), actions)
        # For C51, KL(Phi_z d_t || p(S_t, A_t)) (equation 3).
        losses = policy.head.loss(outputs, targets)
        # The weights undo the bias of prioritised sampling (Schaul et al. 2016, section 3.4).
        loss = (weights * losses).mean()

        parameters = policy.trained_parameters()
        for parameter in parameters:
            parameter.grad = None
        loss.backward()
        gradient_norm = th.nn.utils.clip_grad_norm_(parameters, self.max_grad_norm, foreach=True)
        policy.optimizer.step()

        # For C51, a transition's priority is its KL divergence.
        outputs = outputs.detach()
        priorities = policy.head.priorities(outputs, targets, losses.detach())
        return UpdateResult(priorities, outputs, loss.detach(), gradient_norm)
