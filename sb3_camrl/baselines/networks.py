"""The baselines that are multi-task SAC or PPO on a network of their own."""

from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method


class CARE(SharedAlgorithm):
    """CARE (Sodhani et al. 2021, arXiv 2102.06177): encoders of the state, which each task mixes in its own way.

        c = Linear(relu(e_task))      p = softmax(MLP(c) / temperature)      output = MLP([sum_j p_j E_j(state), c])

    No gradient passes from p to c, and a critic's action joins the last MLP. The attention p depends on the task alone,
    as in the authors' code, whose c has more layers. ``help(MultiTaskSAC)`` lists the other settings.

    :param policy_kwargs: ``net_arch`` gives the last MLP. There are ``n_encoders`` (6), whose two hidden layers and
        output have ``encoder_width`` (50) units, as c has. ``temperature`` is 1. ``descriptions`` is a fixed row of
        numbers for each task, in the tasks' order, of which e is a linear map; the paper embeds a sentence with
        RoBERTa. By default e is learned.
    """

    zoo_name = "care"
    method = shared_method("CARE", network="CAREPolicy")


class MOORE(SharedAlgorithm):
    """MOORE (Hendawy et al. 2024, arXiv 2311.11385): each task mixes the orthonormal outputs v of several experts.

    The task's own output layer takes tanh(sum_j w_j v_j), with weights w per task. Those features are small, so scale
    the rewards if values run into the hundreds. ``help(MultiTaskSAC)`` lists the other settings.

    :param policy_kwargs: There are ``n_experts`` (4), each an MLP of the sizes ``net_arch``.
    """

    zoo_name = "moore"
    method = shared_method("MOORE", network="MOOREPolicy")


class FiLM(SharedAlgorithm):
    """FiLM (Perez et al. 2018, arXiv 1709.07871): one MLP, whose hidden units each task scales and shifts.

    A hidden layer is relu((1 + g) * (W h + bias) + b). Each task has a g and a b for every unit, which start at 0, and
    ``critic_layer_norm`` comes before them. The FiLM of published Meta-World tables has only one g and b for a whole
    layer. ``help(MultiTaskSAC)`` lists the settings.
    """

    zoo_name = "film"
    method = shared_method("FiLM", network="FiLMPolicy")
