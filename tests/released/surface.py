"""The public names, their parameters and their modules, as plain data."""

import inspect

import sb3_camrl


def parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default).split(" at 0x")[0]]
        for each in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """Those that this package defines."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("sb3_camrl")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    return {name: parameters(getattr(cls, name)) if inspect.isroutine(getattr(cls, name)) else None for name in names}


def public_surface():
    modules = (sb3_camrl, sb3_camrl.policies, sb3_camrl.report)
    named = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}
    return {
        path: {
            "module": value.__module__,
            "parameters": parameters(value.__init__ if inspect.isclass(value) else value),
            "members": members(value) if inspect.isclass(value) else {},
        }
        for path, value in named.items()
        if not inspect.ismodule(value)
    }
