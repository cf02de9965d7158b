"""How files of formats 1 and 2 are read. ``load`` and ``ResumeCallback`` do this by themselves.

A run from format 2 goes on with ``aim="success"``, the only aim that its curriculum had.

Format 1 did not count steps by task, so its tasks get equal shares. Its runs go on with ``rest=False`` and stock SAC,
and its models keep their padding at the end of observations. With ``fresh_anchors=False`` on the stacked engine, its
checkpoints take the current epoch's anchors anew.
"""

import os
from pathlib import Path

import numpy as np

from sb3_camrl.learners.algorithms import ALGORITHMS
from sb3_camrl.learners.sac_options import option_names
from sb3_camrl.saving.archive import Archive, File
from sb3_camrl.type_aliases import Keywords, State

_SUITES_DECAY = 100_000  # the only one that format 1's YAML had
_STOCK_SAC = {"critic_layer_norm": False, "mean_target": False, "policy_delay": 1, "noise_correlation": 0.0}


def migrated(archive: Archive, settings: Keywords) -> tuple[State, Keywords]:
    """The manifest's state and the settings, in the present format."""
    if archive.version < 3:  # or a resumed run would take today's default
        settings.setdefault("center_values", False)
    if archive.version == 1:
        return _from_format_1(archive.state, settings)
    if archive.version == 2:
        _from_format_2(archive.state["training"], settings)
    return archive.state, settings


def _from_format_1(state: State, settings: Keywords) -> tuple[State, Keywords]:
    # Files from before these two settings were trained without them.
    absent: Keywords = {"decay_steps": None} | ({"fresh_anchors": False} if "preset" in settings else {})
    if isinstance(algo := ALGORITHMS.get(settings["algo"], settings["algo"]), type) and option_names(algo):
        absent |= _STOCK_SAC
    if "shared_init" in settings:
        absent |= {"rest": False}
    settings = absent | settings
    old = state["training"]
    chosen = old.get("resume", {}).get("given_settings")
    if chosen is None:  # a plain model does not say, and only this one matters to it
        chosen = [] if state["suite"] and settings["decay_steps"] == _SUITES_DECAY else ["decay_steps"]
    training: State = {
        "group": _group(old, len(state["tasks"])),
        "directive": None,
        "copies": [[], []],
        "curriculum": None,
    }
    training |= {name: old[name] for name in ("coordinator", "run") if name in old}
    if "resume" in old:
        training["resume"] = _resume(old["resume"], len(old["updates"]), settings)
    return state | {"chosen": chosen, "training": training}, settings


def _from_format_2(training: State, settings: Keywords) -> None:
    """Migrate in place. The curriculum aimed at success, under other names, and had no corrections or shared rest."""
    if settings.get("rest"):
        settings["aim"] = "success"
    group = training["group"]
    group["has_learned"] = [steps > 0 for steps in group["task_steps"]]
    for learner in group["learners"]:
        learner["corrections"] = {}
        learner["sampling"] = {}
    if training["directive"]:
        training["directive"]["fields"]["variants"] = []
    curriculum = training["curriculum"] = training.pop("schedule")
    if curriculum:
        curriculum["pooling"]["team_of"] = curriculum["pooling"].pop("circles")
        for standing in curriculum["standings"]:
            standing["needs_new_exam"] = standing.pop("in_doubt")
            del standing["fruitless_steps"]


def mark_best_model(file: File, training: State) -> None:
    """Released files do not say whether their weights had just been scored. The callbacks' name for such files does."""
    if isinstance(file, str | os.PathLike):
        training.setdefault("scored", Path(file).name.startswith("best_model"))


def _group(old: State, n_tasks: int) -> State:
    """The tasks' own steps were not counted. They had equal shares, which is what their common clock assumed."""
    clock, rest = divmod(old["num_timesteps"], n_tasks)
    moments = old["reward_scaler"] | {"count": np.full(n_tasks, old["reward_scaler"]["count"])}
    n_learners = len(old["updates"])
    return {
        "task_steps": [clock] * (n_tasks - 1) + [clock + rest],
        "episodes": {
            "recent": old.get("resume", {}).get("recent_episodes", []),
            "unreported": [],
            "count": old["episodes"],
        },
        "samplers": old.get("samplers", []),
        "has_learned": [clock > 0] * n_tasks,
        "learners": [
            {
                "clock": clock,
                "updates": updates,
                "owed_steps": 0,
                "actor_held_until": 0,
                "reward_scaler": {name: array[index::n_learners] for name, array in moments.items()},
                "corrections": {},
                "sampling": {},
                "imported": False,
                "sparseness": {},
                "frozen": False,
                "fixed_tensors": None,
            }
            for index, updates in enumerate(old["updates"])
        ],
    } | {name: old[name] for name in ("epochs", "rounds_into_epoch", "probe_steps", "normalizer")}


def _resume(old: State, n_learners: int, settings: Keywords) -> State:
    collector = old["collector"]
    discounted = collector["discounted"]
    noises = collector.get("action_noise", [])
    learners = []
    for index in range(n_learners):
        own = {"discounted": discounted[index::n_learners] if np.ndim(discounted) else discounted}
        if "warm_up_rngs" in collector:
            n_noises = len(noises) // n_learners
            own["warm_up_rng"] = collector["warm_up_rngs"][index]
            own["action_noise"] = noises[index * n_noises : (index + 1) * n_noises]
        learners.append(own)
    slots = {name: old[name] for name in ("observations", "episode_starts")}
    slots |= {name: collector[name] for name in ("returns", "lengths")}
    slots |= {"records": old["env_episodes"], "handed_back": np.zeros(len(collector["lengths"]), bool)}
    slots["probes"] = {"episode_steps": np.ones(len(collector["probes"]["credit"]))} | collector["probes"]
    epoch = {"slots": slots, "learners": learners, "anchors": _held_weights(old, settings), "given": []}
    epoch |= {name: old[name] for name in ("metrics", "set_aside")}
    return {"epoch": epoch, "random": old["random"], "replay": old["replay"]}


def _held_weights(old: State, settings: Keywords) -> list[tuple[int, str, np.ndarray]]:
    """The stacked engine kept only the sources' mixture, so its anchors are taken anew for the rest of the epoch."""
    engine, by_part = old.get("anchors", ("", []))
    if engine != "sb3" or settings.get("fresh_anchors"):
        return []
    parts = zip(("actor", "critic"), by_part, strict=False)
    return [(source, part, weights) for part, rows in parts for source, weights in enumerate(rows)]
