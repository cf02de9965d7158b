"""The baseline that isolates transfer."""

from sb3_camrl.algorithm.base import MultiTaskAlgorithm


class Independent(MultiTaskAlgorithm):
    """One SB3 model per task, trained side by side with no transfer between them.

    With ``rest=True`` it has CAMRL's curriculum, and so shows what transfer adds.

    ``__init__`` describes ``tasks``, ``algo`` and the other named arguments. ``CAMRL`` takes all the settings below
    too, and the baselines with one network take the first three groups.

    The defaults below are for a named ``algo``. Without one, ``help("sb3_camrl.learners.defaults")`` applies. A suite's
    name brings the settings of its entry in camrl.yml, less the SB3 keywords if you choose another ``algo``.

    The run:

    :param n_timesteps: The budget of ``learn()``. By default 20,000 steps a task off-policy, and else 100,000.
    :param max_episode_steps: A further time limit for training. A suite is still evaluated at its official length. A
        task whose episodes never end has no score and so never teaches: ``learn`` warns of it after 10,000 steps, and
        ``evaluate`` gives up after 200,000.
    :param success: An episode succeeds if ``info["success"]`` or ``info["is_success"]`` is true at "any" step, the
        default, or at its "last". The value may be a bool or a number, and NaN counts as none.
    :param epoch_steps: An epoch is the fewest rounds (``train_freq`` or ``n_steps``) that give each task this many
        steps. The log is written and the director is asked after each. Default 200.
    :param simulator: "official", the default, or "envpool" for a Meta-World, DeepMind Control or MiniGrid suite.
    :param env_processes: How many processes step the envs, on Linux or macOS. An update from replay then runs during a
        step, so that step's actions come from the weights before it. Default 0, which steps them in this process.
    :param on_fault: What ``learn`` does when a task raises or gives NaN: "raise", the default, or "set_aside" to train
        the others on. A fault of the last task left always raises. docs/long-runs.md#faults says what is repaired.
    :param stats_window_size: How many of a task's latest episodes make its logged means. Default 20.

    Learning:

    :param normalize_obs: Standardise float vectors with one mean and std (at least 0.02) over all tasks. Use it in
        place of ``VecNormalize``, which is refused because a weight has to mean the same in every task. Default False.
    :param reward_scale: A factor on the rewards for learning, while logs and scores stay unscaled. "auto" divides each
        task's rewards by the std of its discounted return, and clips them at 10. "sign" keeps only their sign. If the
        tasks' returns are over 300 times apart without either, a warning says so. Default 1.0.
    :param decay_steps: The learning rate falls linearly to a tenth over this many of a task's own steps, and stays
        there. A ``learning_rate`` of your own ends a suite's decay. Default None.
    :param center_values: On-policy, each update begins by adding the rollout's mean advantage to the critic's bias, so
        that its hidden units need not learn that constant. A task whose reward seldom changes is left out. Default
        False.
    :param terminal_on_life_loss: For learning only, an episode also ends where ``info["life_lost"]`` is true. Default
        False.

    Changes to SAC, which the default learner and some suites turn on. With none of them SAC is SB3's own. Those to the
    critics follow BRC (Nauman et al. 2025), and the delay is from TD3. The last three need a model for each task:

    :param critic_layer_norm: LayerNorm, with no gain or bias, before each activation of the critics. A stock SB3 file
        of such a model acts the same, but its critics lose it. Default False.
    :param mean_target: The TD target has the mean of the target critics, in place of their minimum. Default False.
    :param mean_actor_loss: The actor's loss has the mean of the critics, in place of their minimum. Default False.
    :param policy_delay: The critics' updates for each update of the actor and the temperature. Default 1.
    :param noise_correlation: The correlation c of the exploration noise from step to step, in the warm-up too: ``e <- c
        e + sqrt(1 - c^2) N(0, 1)``. It does not go with ``use_sde``. Default 0.0.
    :param critic_residual: Each of the critics' hidden layers but the first adds its input to its output. They must be
        of one width, with ``critic_layer_norm``. Default False.
    :param critic_bins: A number of bins of value, at least 16. The critics then give a probability for each, and learn
        by cross-entropy. The bins span scaled returns of up to 22,000 either way, and are finest near 0. It needs
        ``critic_layer_norm``. Default None.
    :param action_entropy: The target entropy for each entry of a task's own action, such as -0.5, in place of
        ``target_entropy``. Entries that are only padding are then left out of the losses. Default None.

    One model per task:

    :param shared_init: All tasks start from the same weights. Default True.
    :param contexts: The numbers that describe each task, as ``{task: {"mass": 1.5}}`` with the same keys for all.
        ``for_context`` and ``add_task`` use them, and in CAMRL near tasks teach each other. Default None.
    :param engine: "stacked" updates all tasks in batched products, and "sb3" calls each model's ``train()``. The
        default, "auto", takes the first wherever it gives the same result.
    :param n_workers: How many Ray actors share the tasks. Default 0, which trains in this process.

    The curriculum, whose rules are in docs/curriculum.md:

    :param rest: Turn the curriculum on, in which solved tasks stop learning. The settings below are refused without it.
        Default False, but True for CAMRL unless you give ``preset="paper"``, ``schedule="sequential"``, a ``director``,
        or a ``VecEnv`` with a ``VecEnvWrapper`` of your own. With ``rest=True`` such a wrapper gets zeros and an empty
        ``info`` from the envs that are paused.
    :param aim: What the steps are spent on. With "return", the default, a task keeps an equal share of them until its
        return has levelled off. With "success", as on Meta-World and MiniGrid, tasks take turns and rest as soon as
        they succeed.
    :param tasks_at_once: How many learn at a time, in each worker if there are any. More make a step faster, and leave
        fewer teachers. By default a fifth of the tasks, rounded up. Tasks with neither a success signal nor a threshold
        learn beside them.
    :param turn_steps: The steps that a task learns for before the order is looked at again. Patience is counted in
        turns, so raise it if a task needs over 50,000 steps to show any rise. By default 6,000 off-policy, and else
        10,000.
    :param reward_threshold: A return that counts as success: one number, or ``{task: number}``. By default that of the
        env's spec, if the env reports no success and nothing has changed its returns.
    :param restarts: Whether a task that is stuck starts again. Default True.

    The learner's keywords go to every task's model. ``learning_starts``, ``buffer_size``, ``batch_size``,
    ``train_freq`` and ``n_steps`` count per task, and ``train_freq`` must count steps. A schedule's progress is the
    task's own steps, out of those that it will have if the rest of the budget is shared equally among the tasks that
    learn. Tasks that learn together keep pace, even if their ``n_steps`` or ``train_freq`` differ.

    These keywords can be read and set as on an SB3 model, in a callback too: ``model.gamma = 0.95`` changes every task,
    and ``model.models[name].gamma = 0.95`` one. The change counts from the next update, and is saved. What SB3 reads
    only while it builds a model, such as ``policy_kwargs``, is refused. ``model.chronicle`` holds the training curves
    for ``report.write_report``.

    ``help("sb3_camrl.learners")`` has notes on each ``algo``, and ``help("sb3_camrl.cli.zoo")`` the spellings of RL Zoo
    that work as keywords.
    """

    zoo_name = "independent"
