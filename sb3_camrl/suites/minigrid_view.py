"""MiniGrid's own observation, bit for bit, without the copies of the grid on which its step spends most of its time."""

from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from sb3_camrl.suites.suite import has_release

_SIZE = 7
_AGENT = _SIZE // 2, _SIZE - 1  # in its view, where it looks toward row 0
_FORWARD = (1, 0), (0, 1), (-1, 0), (0, -1)  # by direction
_WALL = 2
_DOOR = 4
_EMPTY = (1, 0, 0)  # type, colour, state
_OUTSIDE = (_WALL, 5, 0)

Code = tuple[int, int, int]


class _Outside:
    def encode(self) -> Code:
        return _OUTSIDE


_BEYOND_THE_GRID = [_Outside()]


def speed_up_view(level: Any) -> None:
    """Only in the release that it has been compared with."""
    if has_release("minigrid", "3.3"):
        level.gen_obs = partial(_observation, level)


def _observation(level: Any) -> dict[str, object]:
    if level.agent_view_size != _SIZE:
        return type(level).gen_obs(level)
    grid = level.grid
    (x, y) = level.agent_pos
    cells = _cells_in_view(grid.width, grid.height, int(x), int(y), level.agent_dir)(grid.grid + _BEYOND_THE_GRID)
    codes = tuple([_EMPTY if cell is None else cell.encode() for cell in cells])
    image = _image(codes, level.see_through_walls).copy()
    image[_AGENT] = level.carrying.encode() if level.carrying else _EMPTY
    return {"image": image, "direction": level.agent_dir, "mission": level.mission}


@lru_cache(maxsize=2048)
def _cells_in_view(width: int, height: int, x: int, y: int, direction: int) -> itemgetter:
    """Picks them from the grid's list, column by column. What lies outside is the list's last entry."""
    dx, dy = _FORWARD[direction]
    offsets = [(_AGENT[1] - row, column - _AGENT[0]) for column in range(_SIZE) for row in range(_SIZE)]
    places = [(x + ahead * dx - right * dy, y + ahead * dy + right * dx) for ahead, right in offsets]
    return itemgetter(*[j * width + i if 0 <= i < width and 0 <= j < height else -1 for i, j in places])


@lru_cache(maxsize=512)
def _image(codes: tuple[Code, ...], see_through_walls: bool) -> np.ndarray:
    image = np.frombuffer(b"".join(map(bytes, codes)), np.uint8).reshape(_SIZE, _SIZE, 3)
    if see_through_walls:
        return image
    return image * _visible(tuple([not (kind == _WALL or (kind == _DOOR and shut)) for kind, _, shut in codes]))


@lru_cache(maxsize=512)
def _visible(clear: tuple[bool, ...]) -> np.ndarray:
    """(7, 7, 1). Light spreads from each clear cell to its sides and ahead, first to the right and then to the left."""
    lit = [[False] * _SIZE for _ in range(_SIZE)]
    lit[_AGENT[0]][_AGENT[1]] = True
    for row in reversed(range(_SIZE)):
        ahead = max(row - 1, 0)
        for side, columns in ((1, range(_SIZE - 1)), (-1, range(_SIZE - 1, 0, -1))):
            for column in columns:
                if lit[column][row] and clear[column * _SIZE + row]:
                    lit[column + side][row] = lit[column + side][ahead] = lit[column][ahead] = True
    return np.array(lit, np.uint8)[..., None]
