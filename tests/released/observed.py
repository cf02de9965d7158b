"""What a model does and holds, as plain data that is read through public names alone."""

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback


def magnitude(values):
    """The sum of the absolute values of an array, or of a dict of them."""
    if isinstance(values, dict):
        return sum(map(magnitude, values.values()))
    return float(th.as_tensor(values).double().abs().sum())


def behaviour(model):
    """What a model does on fixed observations. Discrete actions alone would hide most changes."""
    one_hots = np.eye(len(model.task_names), dtype=np.float32).repeat(4, axis=0)
    normal = np.random.default_rng(0).normal
    parts = {key: part for key, part in model.observation_space.items() if key != "task"}
    inputs = {key: normal(size=(len(one_hots), *part.shape)).astype(np.float32) for key, part in parts.items()}
    actions, _ = model.predict(inputs | {"task": one_hots}, deterministic=True)
    return {
        "num_timesteps": model.num_timesteps,
        "actions": actions.ravel().tolist(),
        "weight_sums": [magnitude(each["state_dicts"]["policy"]) for each in model.get_parameters().values()],
        "transfer": getattr(model, "transfer_matrix", np.zeros(0)).ravel().tolist(),
    }


def optimizers(model):
    """For each network, its optimizers' most steps and the size of their moments."""
    steps, moments = [], []
    for parameters in model.get_parameters().values():
        states = [state for each in parameters["state_dicts"].values() for state in each.get("state", {}).values()]
        steps.append(max((float(state["step"]) for state in states), default=0))
        moments.append(sum(magnitude(state[key]) for state in states for key in state.keys() - {"step"}))
    return {"optimizer_steps": steps, "optimizer_moments": moments}


def replay(model):
    """For each replay buffer, its rows and the size of their actions and rewards."""
    buffers = list((model.replay_buffer or {}).values())
    return {
        "replay_rows": [each.size() for each in buffers],
        "replay_actions": [magnitude(each.actions[: each.size()]) for each in buffers],
        "replay_rewards": [magnitude(each.rewards[: each.size()]) for each in buffers],
    }


def progress(model):
    return behaviour(model) | optimizers(model) | replay(model) | {"task_steps": list(model.task_steps.values())}


def standing(model):
    """What format 2 added. Of the settings, those that are numbers, flags or names."""
    return {
        "frozen": model.frozen,
        "resting": model.resting,
        "events": list(map(str, model.events)),
        "settings": {name: value for name, value in model.settings.items() if isinstance(value, int | float | str)},
    }


def scores(model):
    return {"scores": list(model.evaluate(1, deterministic=True).mean_return.values())}


class FirstProgress(BaseCallback):
    """Notes where a run stands as it starts, which after a checkpoint is where that was written."""

    def _on_training_start(self):
        self.progress = progress(self.model)

    def _on_step(self):
        return True
