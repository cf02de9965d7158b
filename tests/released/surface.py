"""The documented public names and their parameters, as plain data."""

import inspect
import re
from pathlib import Path

import sb3_camrl


def parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default).split(" at 0x")[0]]
        for each in inspect.signature(function).parameters.values()
    ]


def is_method(member):
    return inspect.isfunction(member) or inspect.ismethod(member)


def words_of_the_manual():
    """The words that the user docs set as code."""
    root = Path(sb3_camrl.__file__).parent.parent
    pages = [root / "README.md", *(page for page in root.glob("docs/**/*.md") if page.name != "architecture.md")]
    code = [span for page in pages for span in re.findall(r"```.*?```|`.*?`", page.read_text(), re.DOTALL)]
    return set(re.findall(r"\w+", " ".join(code)))


def members(cls, manual):
    """Those that this package defines, and that the manual names or, outside ``policies``, a docstring describes."""
    found = {}
    for base in (base for base in cls.__mro__ if base.__module__.startswith("sb3_camrl")):
        for name, member in vars(base).items():
            described = (inspect.isroutine(member) or isinstance(member, property)) and member.__doc__
            if not name.startswith("_") and (name in manual or (described and ".policies" not in cls.__module__)):
                found[name] = parameters(getattr(cls, name)) if is_method(getattr(cls, name)) else None
    return found


def public_surface():
    manual = words_of_the_manual()
    modules = (sb3_camrl, sb3_camrl.policies, sb3_camrl.report)
    named = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}
    return {
        path: {
            "parameters": parameters(value.__init__ if inspect.isclass(value) else value),
            "members": members(value, manual) if inspect.isclass(value) else {},
        }
        for path, value in named.items()
        if not inspect.ismodule(value)
    }
