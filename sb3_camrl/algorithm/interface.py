"""The public face of ``MultiTaskAlgorithm``, as a type for the modules that it imports."""

from typing import ClassVar, Protocol

from sb3_camrl.algorithm.settings import Method
from sb3_camrl.saving.archive import File
from sb3_camrl.type_aliases import Keywords, Parameters


class MultiTaskModel(Protocol):
    zoo_name: ClassVar[str]
    method: ClassVar[Method]
    num_timesteps: int

    @property
    def task_names(self) -> list[str]: ...

    @property
    def settings(self) -> Keywords: ...

    @property
    def set_aside(self) -> dict[str, str]: ...

    def get_parameters(self, with_statistics: bool = True) -> Parameters: ...

    def save(self, path: File) -> None: ...
