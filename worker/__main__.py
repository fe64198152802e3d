"""The entry point of a worker process, which the supervisor starts."""

import gc

from numba.core import event

from sledge.logs import configure_logging
from sledge.scheduling.job_manager import JobManager
from sledge.scheduling.processes import StartupStatus, notify_supervisor
from sledge.spec.settings import Settings


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Notifies the supervisor when Numba compiles a function, which happens only on a cache miss."""

    def on_start(self, _: object) -> None:
        notify_supervisor(StartupStatus.COMPILING)

    def on_end(self, _: object) -> None:
        pass


def main() -> None:
    settings = Settings()
    configure_logging(settings.log_format)
    with event.install_listener("numba:compile", _CompilationListener()):
        # Importing a kernel can trigger its compilation, so import with the listener installed.
        from .prefork_worker import PreforkWorker
        from .preload import preload_worker

        preload_worker()
    job_manager = JobManager.from_settings(settings)
    # Garbage collection in a child would write to these objects and trigger copy-on-write of their pages.
    gc.collect()
    gc.freeze()
    worker = PreforkWorker(job_manager, settings)
    notify_supervisor(StartupStatus.READY)
    worker.work(logging_level="ERROR")


main()
