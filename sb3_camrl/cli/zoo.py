"""RL Zoo's own ``train`` and ``enjoy``, taught our algorithms and given defaults that suit task sets.

Every flag is passed on to rl_zoo3. By default ``--algo`` is camrl, ``--conf-file`` is our YAML, and ``enjoy`` looks in
logs. Choosing ``algo`` or ``preset`` changes the other defaults as it does in Python. ``envs_per_task`` and
``max_episode_steps`` set the zoo's ``n_envs`` and ``env_kwargs``, and by default each task has one env. The flag
``--env-kwargs`` replaces all of the YAML's ``env_kwargs``, its time limit too. Monitor files include probe episodes.
On a terminal ``train`` shows its bar without ``--progress``, unless ``--verbose`` is 0.

Evaluation is by ``TaskEvalCallback``. ``--eval-episodes`` is raised until each of the T tasks gets the same number, and
so is ``n_eval_episodes`` of an ``EvalCallback`` in Python. That is the next multiple of T or, without ``AssignTasks``,
of T times the number of evaluation envs. Evaluation has training's ``env_kwargs``. But a suite's tasks, also in a set
of your own, are scored at their official length, by ``enjoy`` too, unless ``--eval-env-kwargs`` or ``enjoy``'s
``--env-kwargs`` sets a limit. On MiniGrid and Atari the actions are sampled. ``enjoy`` stops after ``-n`` steps, and
ends with each task's scores and their mean.

``-optimize`` searches the learning rate, gamma, a few settings of the learner (SAC, PPO or A2C), and CAMRL's
``pull_strength`` and ``probe_share`` or Distral's ``c_kl`` and ``c_ent``. It leaves out those that do not go with the
entry or the spaces. A trial's score is the mean return over tasks.

With ``--checkpoint-freq``, checkpoints go to logs/ALGO/checkpoints/ENV_SEED, or to ``--checkpoint-dir``. Without
``--seed``, SEED is -1 and a restart takes the seed from the checkpoint. Each restart gets a new folder for its logs and
models, and the best model so far is copied there.

A YAML file may write numbers as 1e-3, have Windows line ends or a byte-order mark, and name a suite in any letter case.
An entry that looks like a misspelt suite is an error, even if the file has a ``default``. RL Zoo's own files work too,
with their ``atari`` and ``default`` entries. Without ``algo``, the learner is the one that the file is named after, as
in td3.yml or ppo_config.yml, on SB3's defaults. Otherwise the default learner trains, as in Python, or else the only
learner that has all the entry's keywords. The entry must say ``algo`` if several but not the default have them, if it
has ``noise_type``, or if its ``n_steps`` or ``ent_coef`` could be SAC's as well as PPO's.

An entry can also be pasted as Python keywords:

- ``learning_rate="lin_7.3e-4"`` is a linear schedule to 0, and so for ``clip_range`` and ``clip_range_vf``.
- Text for ``policy_kwargs``, ``replay_buffer_class`` or ``replay_buffer_kwargs`` is run as Python, with ``nn``, ``th``,
  ``np`` and ``RMSpropTFLike``. ``policy="my_module.MyPolicy"`` is that class.
- ``n_envs`` is shared out among the tasks, and ``noise_type`` and ``noise_std`` become ``action_noise``.
- ``normalize=True``, or a dict of ``norm_obs`` and ``norm_reward``, means ``normalize_obs=True`` and
  ``reward_scale="auto"``, in a YAML file too.
- ``env_wrapper``, ``vec_env_wrapper``, ``frame_stack``, ``env_kwargs``, ``monitor_kwargs`` and ``callback`` are for
  YAML only. The error says what to write in Python.
"""

import argparse
import importlib
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from unittest.mock import patch
from urllib.parse import quote

import gymnasium as gym
import yaml

from sb3_camrl import CAMRL, ResumeCallback, TaskSet
from sb3_camrl.algorithm.hyperparams import hyperparams_file
from sb3_camrl.algorithm.settings import flattened, suite_layer
from sb3_camrl.cli.conf_file import read_entry, same_id
from sb3_camrl.cli.enjoying import Enjoyment
from sb3_camrl.cli.resuming import resuming, with_stored_envs
from sb3_camrl.multitask.checks import check_choice, import_extra
from sb3_camrl.registry import ALGORITHMS
from sb3_camrl.saving.checkpoints import newest_checkpoint
from sb3_camrl.suites import SUITES
from sb3_camrl.type_aliases import Keywords


def train(arguments: list[str]) -> None:
    own = argparse.ArgumentParser(prog="sb3-camrl train", add_help=False, allow_abbrev=False, usage=argparse.SUPPRESS)
    group = own.add_argument_group("added to RL Zoo's flags")
    group.add_argument("--checkpoint-freq", type=int, help="Write a full checkpoint every n steps, and resume from it")
    group.add_argument("--checkpoint-dir", help="Default: LOG_FOLDER/ALGO/checkpoints/ENV_SEED")
    checkpoints, arguments = own.parse_known_args(arguments)
    if {"-h", "--help"} & set(arguments):
        own.print_help()
    known = _peek(arguments)
    algorithms = dict(ALGORITHMS)
    overrides = ["--env", known.env]
    entry = _entry(known) if known.algo in ALGORITHMS else None
    manager = import_extra("sb3_camrl.cli.experiment", "zoo").Experiment
    if resume := _resume_callback(known, checkpoints.checkpoint_dir, checkpoints.checkpoint_freq):
        algorithms[known.algo] = resuming(ALGORITHMS[known.algo], resume)
        if checkpoint := newest_checkpoint(resume.folder, known.algo):
            if known.seed < 0 and (seed := checkpoint.saved.settings["seed"]) is not None:  # the zoo would draw another
                overrides += ["--seed", str(seed)]
            if entry is not None and known.conf_file is None:
                entry = with_stored_envs(entry, checkpoint.saved)
            if "algo" in checkpoint.saved.chosen:
                manager = partial(manager, resumed_learner=checkpoint.saved.settings["algo"])
            del checkpoint  # it holds the replay buffers
    with tempfile.TemporaryDirectory() as scratch:
        if entry is not None:
            conf_file = Path(scratch, f"{Path(known.conf_file or known.algo).stem}.yml")  # its name may be a learner's
            conf_file.write_text(yaml.safe_dump({known.env: entry}, sort_keys=False))
            overrides += ["--conf-file", str(conf_file)]
        _run("train", ["--algo", known.algo, *arguments, *overrides], algorithms, ExperimentManager=manager)


def _resume_callback(known: argparse.Namespace, folder: str | None, save_freq: int | None) -> ResumeCallback | None:
    if folder is None and save_freq is None:
        return None
    check_choice("With checkpoints, --algo", known.algo, ALGORITHMS)
    default_folder = Path(known.log_folder, known.algo, "checkpoints", f"{quote(known.env, safe='')}_{known.seed}")
    frequency = {} if save_freq is None else {"save_freq": save_freq}
    return ResumeCallback(folder or default_folder, verbose=1, **frequency)


def _task_set(known: argparse.Namespace, entry: Keywords) -> TaskSet:
    env_kwargs = known.env_kwargs or (entry | known.hyperparams).get("env_kwargs") or {}
    choices = {name: env_kwargs[name] for name in ("tasks", "rewards") if name in env_kwargs}
    return TaskSet(gym.make(known.env, **choices))


def _peek(arguments: list[str]) -> argparse.Namespace:
    """Parse those of the zoo's flags that our defaults depend on."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--algo", default=CAMRL.zoo_name)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--seed", type=int, default=-1)
    parser.add_argument("-f", "--log-folder", default="logs")
    parser.add_argument("-conf", "--conf-file")
    store_dict = import_extra("rl_zoo3.utils", "zoo").StoreDict
    parser.add_argument("-params", "--hyperparams", nargs="+", action=store_dict, default={})
    parser.add_argument("--env-kwargs", nargs="+", action=store_dict, default={})
    parser.add_argument("--gym-packages", nargs="+", default=[])
    parser.add_argument("--deterministic", action="store_true")
    known = parser.parse_known_args(arguments)[0]
    for package in ["rl_zoo3.import_envs", *known.gym_packages]:
        importlib.import_module(package)
    if known.env not in gym.registry:
        known.env = next((suite for suite in SUITES if same_id(known.env, suite)), known.env)
    return known


def _entry(known: argparse.Namespace) -> Keywords | None:
    """The settings to hand to the zoo, or None for a Python file, which it reads itself.

    Ours follow the flags as they follow keywords in Python: another learner, preset or choice of tasks changes them.
    """
    if known.conf_file is not None and not known.conf_file.lower().endswith((".yml", ".yaml")):
        return None
    path = hyperparams_file(known.algo) if known.conf_file is None else Path(known.conf_file)
    print(f"Reading the settings of {known.env} from {path}")
    entry = read_entry(path, known.env)
    if known.conf_file is not None or known.env not in SUITES:
        return entry
    task_set = _task_set(known, entry)
    if listed := entry.get("env_kwargs", {}).get("tasks"):
        entry["n_envs"] = entry["n_envs"] // len(listed) * len(task_set)
    return suite_layer(ALGORITHMS[known.algo].method, entry, flattened(known.hyperparams), task_set.action_space)


def enjoy(arguments: list[str]) -> None:
    known = _peek(arguments)
    theirs = import_extra("rl_zoo3.utils", "zoo")
    enjoyment = Enjoyment(theirs.create_test_env, known, ALGORITHMS)
    arguments = ["--algo", CAMRL.zoo_name, "--folder", "logs", *arguments, "--env", known.env]
    _run(
        "enjoy", arguments, ALGORITHMS, create_test_env=enjoyment.create_env, ALGOS=theirs.ALGOS | enjoyment.algorithms
    )


def _run(script: str, arguments: list[str], algorithms: Mapping[str, type], **replaced: Callable | Mapping) -> None:
    """The zoo reads ``sys.argv``, where a later flag overrides an earlier one.

    :param replaced: Names in the script's module
    """
    import_extra("rl_zoo3", "zoo").ALGOS.update(algorithms)
    module = import_extra(f"rl_zoo3.{script}", "zoo")
    with patch.dict(vars(module), replaced), patch.object(sys, "argv", [sys.argv[0], *arguments]):
        getattr(module, script)()
