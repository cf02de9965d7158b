"""Fitting options: each first imitates one cluster of steps, and then all climb the likelihood together."""

from collections.abc import Callable

import torch as th
from torch.nn.functional import avg_pool1d, one_hot

from sb3_camrl.extensions.options.episodes import Episode
from sb3_camrl.extensions.options.likelihood import log_likelihood
from sb3_camrl.extensions.options.networks import OptionNetworks

_BATCH_EPISODES = 32
_CLONING_ITERATIONS = 100
_CLUSTERING_ITERATIONS = 20
_WINDOW = 7  # steps


def k_means(points: th.Tensor, k: int) -> th.Tensor:
    """Each point's cluster, from centres drawn as in k-means++."""
    centres = points[th.randint(len(points), (1,))]
    while len(centres) < k:
        odds = th.cdist(points, centres).amin(dim=1).square() + 1e-12  # all points may coincide
        centres = th.cat([centres, points[th.multinomial(odds, 1)]])
    for _ in range(_CLUSTERING_ITERATIONS):
        labels = th.cdist(points, centres).argmin(dim=1)
        members = one_hot(labels, k).T.to(points)
        sizes = members.sum(dim=1, keepdim=True)
        centres = th.where(sizes > 0, members @ points / sizes, centres)
    return labels


def cluster_steps(episodes: list[Episode], k: int) -> list[th.Tensor]:
    """Labels for each episode's steps, by the mean action around them, so that a label lasts for a while."""
    windows = [
        avg_pool1d(episode.actions.nan_to_num().T, _WINDOW, 1, _WINDOW // 2, count_include_pad=False).T
        for episode in episodes
    ]
    return list(k_means(th.cat(windows), k).split([len(each) for each in windows]))


def fit(networks: OptionNetworks, episodes: list[Episode], n_iterations: int, learning_rate: float) -> None:
    labels = cluster_steps(episodes, networks.n_options)

    def cloning_objective(rows: list[int]) -> th.Tensor:
        terms = networks.step_terms([episodes[row] for row in rows])
        chosen = th.cat([labels[row] for row in rows])[:, None]
        return (terms.log_choices + terms.log_actions).take_along_dim(chosen, dim=1).mean()

    def ddo_objective(rows: list[int]) -> th.Tensor:
        terms, lengths = networks.terms([episodes[row] for row in rows])
        return log_likelihood(terms, lengths).sum() / lengths.sum()

    def ascend(objective: Callable[[list[int]], th.Tensor], iterations: int) -> None:
        optimizer = th.optim.Adam(networks.parameters(), learning_rate, maximize=True)
        for _ in range(iterations):
            optimizer.zero_grad()
            objective(th.randperm(len(episodes))[:_BATCH_EPISODES].tolist()).backward()
            optimizer.step()

    ascend(cloning_objective, _CLONING_ITERATIONS)
    ascend(ddo_objective, n_iterations)
