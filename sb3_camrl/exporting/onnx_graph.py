"""``predict(observation, task=task, deterministic=True)`` as one ONNX graph, written by torch's exporter."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import BaseModel, BasePolicy
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_camrl.exporting.conversions import Decoder, Encoder, parts_of, tensor_type
from sb3_camrl.exporting.folding import fold, write_layers
from sb3_camrl.learners.whole_policy import cpu_copy
from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.multitask.masks import mask_size
from sb3_camrl.multitask.normalization import Standardizer
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.spaces import OBS_KEY, TASK_KEY, TaskSpaces, by_key
from sb3_camrl.policies.distral import TaskColumns

_EXAMPLE_ROWS = 2  # with 1, the exporter would take the size of the batch for fixed


class _TaskPolicy(nn.Module):
    """From a task's own observations, and then its masks or state, to its own actions, and then the next state."""

    def __init__(self, policy: BasePolicy, standardizer: Standardizer, task_spaces: TaskSpaces, task: str) -> None:
        super().__init__()
        self.policy = cpu_copy(policy)  # tracing leaves its own tensors behind in a policy
        index = task_spaces.index(task)
        _keep_own_columns(self.policy, index)
        self.own_space = task_spaces.own_observations[task]
        self.keys = list(by_key(task_spaces.observation))
        self.encoders: Any = nn.ModuleList(Encoder(task_spaces, task, key, standardizer) for key in self.keys)
        sees_task = TASK_KEY in set(by_key(policy.observation_space)) - set(self.keys)  # a space's `in` is of values
        self.one_hot = nn.Buffer(th.eye(len(task_spaces.names))[index].clone()) if sees_task else None
        self.decoder = Decoder(task_spaces, task, self.policy.squash_output)

    def examples(self) -> tuple[list[tuple[str, th.Tensor, int]], list[str]]:
        """Each input's name, example and axis of the batch; and the outputs' names."""
        inputs = []
        outputs = ["action"]
        for key in self.keys:
            space = by_key(self.own_space)[key]
            name = key if isinstance(self.own_space, spaces.Dict) else "observation"
            for place, part in enumerate(parts_of(space)):
                example = th.zeros(_EXAMPLE_ROWS, *part.shape or (), dtype=tensor_type(part))
                inputs.append((f"{name}_{place}" if isinstance(space, spaces.Tuple) else name, example, 0))
        if isinstance(self.policy, MaskableActorCriticPolicy):
            inputs.append(("action_masks", th.ones(_EXAMPLE_ROWS, mask_size(self.decoder.own), dtype=th.bool), 0))
        if isinstance(self.policy, RecurrentActorCriticPolicy):
            shape = self.policy.lstm_actor.num_layers, _EXAMPLE_ROWS, self.policy.lstm_actor.hidden_size
            inputs += [(name, th.zeros(shape), 1) for name in ("hidden_state", "cell_state")]
            outputs += ["next_hidden_state", "next_cell_state"]
        return inputs, outputs

    def forward(self, inputs: list[th.Tensor]) -> tuple[th.Tensor, ...]:
        policy = self.policy
        given = iter(inputs)
        encoded = {
            key: encoder(*islice(given, len(encoder.parts)))
            for key, encoder in zip(self.keys, self.encoders, strict=True)
        }
        if self.one_hot is not None:
            encoded[TASK_KEY] = self.one_hot.expand(inputs[0].shape[0], -1)
        observations = encoded if isinstance(policy.observation_space, spaces.Dict) else encoded[OBS_KEY]
        if isinstance(policy, RecurrentActorCriticPolicy):
            actions, state = _recurrent_step(policy, observations, tuple(given))
            return self.decoder(actions), *state
        if isinstance(policy, MaskableActorCriticPolicy):
            surplus = mask_size(policy.action_space) - mask_size(self.decoder.own)
            masks: Any = nn.functional.pad(next(given).float(), (0, surplus)).bool()
            return (self.decoder(policy._predict(observations, True, masks)),)
        return (self.decoder(policy._predict(observations, deterministic=True)),)


def _recurrent_step(
    policy: RecurrentActorCriticPolicy, observations: PyTorchObs, state: tuple[th.Tensor, ...]
) -> tuple[th.Tensor, tuple[th.Tensor, ...]]:
    """sb3-contrib's own branches on the episode starts, which an exporter cannot follow."""
    features = BaseModel.extract_features(policy, observations, policy.pi_features_extractor)
    latent, state = policy.lstm_actor(features[None], state)
    return policy._get_action_dist_from_latent(policy.mlp_extractor.forward_actor(latent[0])).mode(), state


class _OwnColumn(nn.Module):
    def __init__(self, columns: TaskColumns, task: int, activation: type[nn.Module]) -> None:
        super().__init__()
        layers = fold(columns, task)
        *hidden, n_outputs = (len(layer.bias) for layer in layers)
        self.n_tasks = columns.n_tasks
        self.mlp = nn.Sequential(*create_mlp(layers[0].weight.shape[1], n_outputs, hidden, activation))
        write_layers(layers, self.mlp)

    def split(self, features: th.Tensor) -> tuple[th.Tensor, ...]:
        return features.tensor_split([self.n_tasks], dim=1)

    def forward(self, features: th.Tensor) -> th.Tensor:
        return self.mlp(self.split(features)[1])


def _keep_own_columns(policy: Any, task: int) -> None:
    """Distral sorts its rows by task, which gives shapes that depend on the data."""
    for path, module in list(policy.named_modules()):
        if type(module) is TaskColumns:
            policy.set_submodule(path, _OwnColumn(module, task, policy.activation_fn))


@contextmanager
def _undisturbed() -> Iterator[None]:
    """The exporter draws random numbers, turns off torch's checks of distributions, and talks about its own insides."""
    distribution = th.distributions.Distribution
    log = logging.getLogger("torch.onnx")
    with ExitStack() as undo, private_randomness(0), warnings.catch_warnings(action="ignore"):
        undo.callback(distribution.set_default_validate_args, distribution._validate_args)
        undo.callback(log.setLevel, log.level)
        distribution.set_default_validate_args(False)
        log.setLevel(logging.ERROR)
        yield


def _name_ends(graph: Any, names: list[str]) -> None:
    """Its inputs and outputs. A Dict's key may be any word, so every name after it gives way."""
    ends = [*graph.inputs, *graph.outputs]
    taken = set[str]()
    inner = [*graph.initializers.values(), *(value for node in graph for value in node.outputs if value not in ends)]
    for value, name in zip([*ends, *inner], [*names, *(value.name for value in inner)], strict=True):
        while name in taken:
            name += "_"
        value.name = name
        taken.add(name)


def onnx_bytes(policy: BasePolicy, standardizer: Standardizer, task_spaces: TaskSpaces, task: str) -> bytes:
    import_extra("onnxscript", "onnx")
    with _undisturbed():
        module = _TaskPolicy(policy, standardizer, task_spaces, task).eval()
        inputs, outputs = module.examples()
        input_names, examples, axes = zip(*inputs, strict=True)
        try:
            program: Any = th.onnx.export(
                module,
                (list(examples),),
                dynamic_shapes=([{axis: "batch"} for axis in axes],),
                dynamo=True,
                verbose=False,
            )
        except th.onnx.OnnxExporterError as error:
            raise ValueError(
                f"Task {task!r} cannot be exported, since torch's exporter cannot follow its "
                f"{type(module.policy).__name__}. The cause is shown above. Use save() and predict(task=...)."
            ) from error
    _name_ends(program.model.graph, [*input_names, *outputs])
    for node in program.model.graph:
        node.metadata_props.clear()  # tracebacks, with the paths of this machine
    return program.model_proto.SerializeToString()
