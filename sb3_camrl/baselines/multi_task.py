"""One network that sees the task's id, trained on all tasks' data."""

from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method


class MultiTaskSAC(SharedAlgorithm):
    """One SAC network for all tasks, with one temperature per task and an equal share of every batch.

    ``__init__`` describes ``tasks``, ``algo`` and the other named arguments. The model takes the settings of the run,
    of learning and of SAC that ``help(Independent)`` lists, and these:

    :param policy: A name or class from ``sb3_camrl.policies``. A policy's forms for SAC and for PPO stand for each
        other, and "MlpPolicy" and its like mean the default, "MultiTaskPolicy".
    :param gradients: How the tasks' gradients are combined: by default their mean, or "pcgrad", "cagrad" or "gradnorm".
        SAC's actor and critics are combined apart, and its temperatures not at all. A rule does not go with Distral's
        policy, or with batch normalisation.
    :param gradients_kwargs: The settings of that rule, which ``CAGrad`` and ``GradNorm`` list
    :param sampler: A rule that chooses each env's next task: "mastering_rate", "by_value" or "staged". The tasks'
        shares of a batch follow it, and it is saved with the model. Batched simulators, ``simulator="envpool"``,
        ``on_fault="set_aside"`` and ``reward_scale="auto"`` need each env to keep its task, and are refused with it.
    :param sampler_kwargs: That sampler's settings, which ``help(SampleTasks)`` lists
    :param rest: Let mastered tasks rest, each with a copy of the network that passed its exam. Default False. It takes
        the curriculum's settings in ``help(Independent)`` but for ``restarts``, and without ``tasks_at_once`` all
        unsolved tasks learn together. Neither it nor a ``director`` goes with a sampler.
    :param max_grad_norm: The norm to which gradients are clipped. SAC takes it too, for the actor and the critics, and
        by default does not clip.

    ``batch_size``, ``buffer_size`` and ``learning_starts`` count per task. ``model.policy`` is the policy, and
    ``model.model`` the SB3 model that holds it. ``get_parameters()`` and ``replay_buffer`` have the one key "shared".
    If the shared weights stop being finite and no one task is to blame, training stops whatever ``on_fault`` says.
    """

    zoo_name = "mtsac"
    method = shared_method("MultiTaskSAC", algos=("SAC",))


class MultiTaskPPO(SharedAlgorithm):
    """One PPO network for all tasks, or A2C with ``algo="A2C"``. Advantages are normalised per task.

    ``help(MultiTaskSAC)`` lists its settings.
    """

    zoo_name = "mtppo"
    method = shared_method("MultiTaskPPO", algos=("PPO", "A2C"))
