"""Turning a model that has just begun to learn into the one in a checkpoint."""

import warnings
from dataclasses import replace

import numpy as np

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.multitask import resuming
from sb3_camrl.saving import model_file as saving
from sb3_camrl.saving.archive import File

# Settings that do not change what a checkpoint means.
_FREE_ON_RESUME = {
    "seed",
    "verbose",
    "tensorboard_log",
    "n_timesteps",
    "engine",
    "n_workers",
    "on_fault",
    "stats_window_size",
}


def take_over(model: MultiTaskAlgorithm, path: File, saved: saving.SavedModel) -> bool:
    """Make the model the checkpoint, just after ``learn`` has reset the env. False if episodes had to restart."""
    _keep_stored_defaults(model, path, saved)
    assert model.env is not None
    state = saved.state["resume"]
    model.set_parameters(saved.parameters)
    model._restore(saved.state)
    model._num_timesteps_at_start = model.num_timesteps
    model._episodes.restore(state["recent_episodes"])
    exact = resuming.replay_episodes(model.env, state["env_episodes"], state["observations"], model._restore_run(state))
    if exact:
        model._last_obs, model._last_episode_starts = state["observations"], state["episode_starts"]
    else:
        model._on_new_episodes()
        model._begin_sampling(new_episodes=True)
        model.env.seed(None if model.seed is None else model.seed + model.num_timesteps)  # not the first episodes again
        model._last_obs = model.env.reset()  # type: ignore[assignment]
    resuming.restore_random_state(state["random"])
    return exact


def _keep_stored_defaults(model: MultiTaskAlgorithm, path: File, saved: saving.SavedModel) -> None:
    """A run goes on under the defaults that it began with."""
    current, saved = model._saved({}), replace(saved, settings=model._change_settings(saved.settings, {}))
    chosen = {*model._given_settings, *saved.state.get("resume", {}).get("given_settings", ())}
    if changed := saving.changed_defaults(path, saved, current, chosen, _FREE_ON_RESUME):
        kept = {name: saved.settings[name] for name in changed}
        warnings.warn(f"{path} was begun under other defaults, and keeps them: {kept}.", stacklevel=2)
        model._set_up(vars(model._run) | model._settings() | kept, loaded=False)
        model._until_learn_ends.enter_context(model._containing_faults(new_episodes=True))
        model._last_episode_starts = np.ones(model.n_envs, bool)
