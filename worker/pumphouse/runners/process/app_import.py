"""How a child process imports its worker's app again."""

import sys
from collections.abc import Callable
from importlib import import_module
from multiprocessing.spawn import import_main_path
from typing import NamedTuple

from pumphouse.app import App
from pumphouse.errors import ConfigurationError

_is_importing = False


class AppOrigin(NamedTuple):
    argv: list[str]
    load: Callable[[], None]
    modules: list[str]  # Importing these registers the process=True handlers.
    main_module: str  # This is "__main__" for a script, which has only a path.
    main_path: str | None
    app_module: str
    kinds: set[str]


def origin_of(app: App) -> AppOrigin:
    """Called in the worker, to describe where the app's process=True handlers come from."""
    if _is_importing:
        # This is a child, and each worker that it started would start another child.
        raise ConfigurationError(
            'Importing the script starts a worker: put that under `if __name__ == "__main__":`.'
        )
    handlers = [handler for handler in app.handlers.values() if handler.process]
    modules = (_import_name(name) for handler in handlers for name in handler.modules)
    return AppOrigin(
        argv=sys.argv,
        load=app.load,
        # A handler that `App.find` registered may come from no import.
        modules=list(dict.fromkeys(modules)) or [_import_name(app.module)],
        main_module=_import_name("__main__"),
        main_path=getattr(sys.modules["__main__"], "__file__", None),
        app_module=_import_name(app.module),
        kinds={handler.kind for handler in handlers},
    )


def import_app(origin: AppOrigin) -> App:
    """Called in the child, to get its own copy of the app."""
    global _is_importing
    sys.argv = origin.argv
    _is_importing = True
    origin.load()
    for name in origin.modules:
        if name != origin.main_module:
            import_module(name)
        elif name != "__main__":
            # Pickles that the worker wrote refer to this module's classes under "__main__".
            sys.modules["__main__"] = import_module(name)
        elif origin.main_path:
            import_main_path(origin.main_path)
    _is_importing = False
    for app in App.instances:
        if _import_name(app.module) == origin.app_module and all(map(app.find, origin.kinds)):
            return app
    raise ConfigurationError(
        f'Importing the app again does not register "{min(origin.kinds)}": define the app and its'
        " process=True handlers at the top level of a module."
    )


def _import_name(module: str) -> str:
    """The name of a module in any process. For `python -m shop`, "__main__" is "shop.__main__"."""
    if module not in ("__main__", "__mp_main__"):  # The second is multiprocessing's name.
        return module
    spec = sys.modules["__main__"].__spec__
    return spec.name if spec else "__main__"
