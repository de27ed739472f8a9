"""Rainbow as the papers give it, with no thought for speed. It shares no code with the package."""

import math

import torch as th

NOISY_LAYERS = ("layers.3", "layers.5")


class TextbookRainbow:
    """A layer with layer norm, a noisy layer, and noisy value and advantage streams.

    :param weights: to start from, under the names that our Q-network gives them
    """

    def __init__(self, weights, n_actions, support, learning_rate, max_grad_norm):
        self.online = {name: each.clone().double().requires_grad_() for name, each in weights.items()}
        self.copy_to_target()
        self.n_actions, self.support = n_actions, support.double()
        self.learning_rate, self.max_grad_norm = learning_rate, max_grad_norm
        self.first_moments = dict.fromkeys(weights, 0.0)
        self.second_moments = dict.fromkeys(weights, 0.0)
        self.steps = 0

    def copy_to_target(self):
        self.target = {name: each.detach().clone() for name, each in self.online.items()}

    def probabilities(self, weights, state, noise):
        """Hessel et al., equation 4, for one state. Shape (actions, atoms)."""
        hidden = weights["layers.0.weight"] @ state.double() + weights["layers.0.bias"]
        hidden = (hidden - hidden.mean()) / (hidden.var(correction=0) + 1e-5).sqrt()
        hidden = weights["layers.1.weight"] * hidden + weights["layers.1.bias"]
        for name in NOISY_LAYERS:  # Fortunato et al., equations 9 to 11.
            n_out, n_in = weights[f"{name}.weight"].shape
            noise_in, noise_out, noise = noise[:n_in], noise[n_in : n_in + n_out], noise[n_in + n_out :]
            matrix = weights[f"{name}.weight"] + weights[f"{name}.weight_sigma"] * th.outer(noise_out, noise_in)
            bias = weights[f"{name}.bias"] + weights[f"{name}.bias_sigma"] * noise_out
            hidden = matrix @ hidden.relu() + bias
        n_atoms = len(self.support)
        value, advantages = hidden[:n_atoms], hidden[n_atoms:].view(self.n_actions, n_atoms)
        return (value + advantages - advantages.mean(dim=0)).softmax(dim=1)

    @th.no_grad()
    def target_distribution(self, reward, discount, next_state, online_noise, target_noise):
        """Bellemare et al., algorithm 1, with the next action chosen as in double Q-learning."""
        best = (self.probabilities(self.online, next_state, online_noise) @ self.support).argmax()
        next_probabilities = self.probabilities(self.target, next_state, target_noise)[best]
        v_min, v_max = self.support[0].item(), self.support[-1].item()
        gap = (v_max - v_min) / (len(self.support) - 1)
        masses = th.zeros_like(self.support)
        for atom, probability in zip(self.support.tolist(), next_probabilities, strict=True):
            position = (min(max(reward + discount * atom, v_min), v_max) - v_min) / gap
            lower, upper = math.floor(position), math.ceil(position)
            if lower == upper:
                masses[lower] += probability
            else:
                masses[lower] += probability * (upper - position)
                masses[upper] += probability * (position - lower)
        return masses

    def update(self, states, actions, targets, importance_weights, noise):
        """Returns the new priorities: each transition's KL divergence (Hessel et al., equation 3)."""
        divergences = []
        for state, action, target in zip(states, actions, targets, strict=True):
            predicted = self.probabilities(self.online, state, noise)[action]
            divergences.append((th.xlogy(target, target) - target * predicted.log()).sum())
        divergences = th.stack(divergences)
        gradients = th.autograd.grad((importance_weights * divergences).mean(), list(self.online.values()))
        length = math.sqrt(sum(gradient.square().sum() for gradient in gradients))
        self.adam([gradient * min(1.0, self.max_grad_norm / length) for gradient in gradients])
        return divergences.detach()

    @th.no_grad()
    def adam(self, gradients):
        """Kingma and Ba, algorithm 1."""
        self.steps += 1
        for name, gradient in zip(self.online, gradients, strict=True):
            self.first_moments[name] = 0.9 * self.first_moments[name] + 0.1 * gradient
            self.second_moments[name] = 0.999 * self.second_moments[name] + 0.001 * gradient**2
            mean = self.first_moments[name] / (1 - 0.9**self.steps)
            variance = self.second_moments[name] / (1 - 0.999**self.steps)
            self.online[name] -= self.learning_rate * mean / (variance.sqrt() + 1e-5)
