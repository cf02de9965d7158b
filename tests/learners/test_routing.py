import numpy as np

from sb3_camrl.training.routing import Routing


def test_a_network_each_pools_and_one_for_all_are_settings_of_one_table():
    routing = Routing(n_tasks=3, n_learners=3, envs_per_task=2)
    assert routing.tasks.tolist() == [0, 1, 2, 0, 1, 2]
    assert routing.network_of.tolist() == [0, 1, 2]

    routing.direct([2, 0], pools=[[2, 0], [1]])
    assert routing.awake.tolist() == [True, False, True]
    assert routing.network_of.tolist() == [2, 1, 2]
    assert [routing.mates(learner) for learner in range(3)] == [[2, 0], [1], [2, 0]]
    assert routing.learner_of.tolist() == [0, 1, 2]  # each keeps its own experience

    routing.direct([1])
    assert routing.network_of.tolist() == [0, 1, 2]

    shared = Routing(n_tasks=3, n_learners=1, envs_per_task=2)
    assert shared.network_of.tolist() == [0, 0, 0]
    assert np.arange(6)[shared.rows_of[0]].tolist() == [0, 1, 2, 3, 4, 5]


def test_a_worker_has_slots_only_for_its_own_tasks():
    routing = Routing(n_tasks=4, n_learners=4, envs_per_task=2, here=[1, 3])
    assert {learner: np.arange(4)[rows].tolist() for learner, rows in routing.rows_of.items()} == {1: [0, 2], 3: [1, 3]}
    assert routing.slots_of([0, 3]).tolist() == [False, True, False, True]
