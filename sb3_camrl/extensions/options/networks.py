"""DDO's model: policies and stopping rules that all tasks share, and a chooser for each task."""

import math

import torch as th
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from sb3_camrl.extensions.options.episodes import Episode
from sb3_camrl.extensions.options.likelihood import Terms

# On actions in [-1, 1]. Without a floor, a deterministic policy's likelihood has no maximum.
MIN_STD = 0.05
# Options that start out stopping at once tend to stay that way.
_FIRST_STOP_PROBABILITY = 0.05


def categorical_log_prob(logits: th.Tensor, one_hot: th.Tensor) -> th.Tensor:
    """Actions whose entry is NaN do not exist in that row's task."""
    log_probs = logits.masked_fill(one_hot.isnan(), -math.inf).log_softmax(dim=-1)
    return th.where(one_hot == 1, log_probs, 0).sum(dim=-1)


def gaussian_log_prob(means: th.Tensor, stds: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """Entries that are NaN do not exist in that row's task."""
    log_probs = th.distributions.Normal(means, stds, validate_args=False).log_prob(actions.nan_to_num())
    return log_probs.masked_fill(actions.isnan(), 0).sum(dim=-1)


class OptionNetworks(nn.Module):
    """:param episodes: They give the sizes, and the scale of each input."""

    def __init__(self, episodes: list[Episode], n_options: int, discrete: bool, net_arch: list[int]) -> None:
        super().__init__()
        features = th.cat([episode.features for episode in episodes])
        n_tasks = 1 + max(episode.task for episode in episodes)
        n_entries = episodes[0].actions.shape[1]
        self.n_options = n_options
        self.discrete = discrete
        # By range, since a std would blow up a rare one-hot entry. An input that never moved has taught nothing.
        span = features.amax(dim=0) - features.amin(dim=0)
        self.centre = nn.Buffer(features.mean(dim=0))
        self.gain = nn.Buffer(th.where(span > 1e-6, 2 / span, 0))
        self.options = nn.Sequential(*create_mlp(len(span), n_options * (n_entries + 1), net_arch, nn.Tanh))
        self.choosers = nn.Sequential(*create_mlp(len(span), n_tasks * n_options, net_arch, nn.Tanh))
        self.log_stds = nn.Parameter(th.full((n_options, n_entries), -1.0))

    def scaled(self, features: th.Tensor) -> th.Tensor:
        return (features - self.centre) * self.gain

    def forward(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Each option's logits or mean, (..., options, entries), and the logit of its stopping, (..., options)."""
        outputs = self.options(self.scaled(features)).unflatten(-1, (self.n_options, -1))
        return outputs[..., :-1], outputs[..., -1] + math.log(_FIRST_STOP_PROBABILITY / (1 - _FIRST_STOP_PROBABILITY))

    def step_terms(self, episodes: list[Episode]) -> Terms:
        """The likelihood's terms, each (steps, options), with the episodes' steps end to end."""
        features = th.cat([episode.features for episode in episodes])
        actions = th.cat([episode.actions for episode in episodes])[:, None]
        tasks = th.cat([th.full((len(episode.actions),), episode.task) for episode in episodes])
        outputs, stop_logits = self(features)
        if self.discrete:
            log_actions = categorical_log_prob(outputs, actions)
        else:
            log_actions = gaussian_log_prob(outputs, MIN_STD + self.log_stds.exp(), actions)
        choices = self.choosers(self.scaled(features)).unflatten(-1, (-1, self.n_options))
        return Terms(choices[th.arange(len(tasks)), tasks].log_softmax(dim=-1), log_actions, stop_logits)

    def terms(self, episodes: list[Episode]) -> tuple[Terms, th.Tensor]:
        """The arguments of ``log_likelihood``."""
        lengths = [len(episode.actions) for episode in episodes]
        padded = (pad_sequence(list(term.split(lengths)), batch_first=True) for term in self.step_terms(episodes))
        return Terms(*padded), th.tensor(lengths)
