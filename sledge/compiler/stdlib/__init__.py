"""Stan's standard library: each built-in function and distribution, as code that emits the loop IR.

The modules directly in this package hold the registry and the shared formulas, views and checks. Each module
of a subpackage registers its built-ins in `LIBRARY` when it is imported, and is discovered automatically.
"""

from importlib import import_module
from pkgutil import iter_modules

from . import distributions, functions, linalg, ode
from .registry import LIBRARY

__all__ = ["LIBRARY"]

# Overloads are resolved in registration order, so the scalar overloads in `functions` must come first.
for _package in (functions, linalg, distributions, ode):
    for _module in iter_modules(_package.__path__, f"{_package.__name__}."):
        import_module(_module.name)
