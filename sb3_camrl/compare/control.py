"""CAMRL's control: ``Independent`` with all of CAMRL's settings but those of transfer."""

from stable_baselines3 import SAC

from sb3_camrl.algorithm.settings import flattened, resolve
from sb3_camrl.baselines.independent import Independent
from sb3_camrl.camrl import CAMRL
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.type_aliases import KeywordMap, Keywords


def transfer_settings() -> set[str]:
    return CAMRL.method.own_defaults({}, SAC).keys() - Independent.method.own_defaults({}, SAC).keys()


def control_keywords(tasks: TaskSet, keywords: KeywordMap) -> Keywords:
    """:param keywords: CAMRL's"""
    given = flattened(keywords)
    training_tasks = TrainingTasks.from_arguments(tasks)
    camrl = resolve(CAMRL.method, CAMRL.zoo_name, training_tasks, given)
    algo_class = camrl.learner.algo_class
    implied: Keywords = {"rest": camrl.own["rest"]}
    if preset := CAMRL.method.preset(given, algo_class):
        flat = camrl.flat()
        independent = resolve(Independent.method, CAMRL.zoo_name, training_tasks, {"algo": flat["algo"]})
        differing = {name: flat[name] for name, value in independent.flat().items() if value != flat[name]}
        implied |= {"algo": flat["algo"]} | differing | preset
    of_transfer = transfer_settings()
    return implied | {name: value for name, value in given.items() if name not in of_transfer}
