"""The entry point of the API process, which the supervisor starts."""

import gc
import os
import socket
import sys

import uvicorn

from sledge.logs import configure_logging
from sledge.scheduling.processes import LISTENER_FD_VARIABLE, StartupStatus, notify_supervisor
from sledge.spec.limits import GIL_SWITCH_INTERVAL_SECONDS, SHUTDOWN_TIMEOUT_SECONDS
from sledge.spec.settings import Settings
from sledge.tasks.preparation import parse_spec, validate_job

from .app import create_app
from .context import AppContext

_PRELOAD_SPEC = {"model": {"stan": "parameters { real x; } model { x ~ normal(0, 1); }"}}


class _ApiServer(uvicorn.Server):
    """A Uvicorn server that reports readiness to the supervisor, and wakes waiting requests on shutdown."""

    def __init__(self, context: AppContext) -> None:
        app = create_app(context)
        # Build the OpenAPI document and the parser now, so that no request pays for their lazy
        # initialization.
        app.openapi()
        validate_job(parse_spec(_PRELOAD_SPEC), sys.maxsize)
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            ws="none",
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS // 2,
        )
        super().__init__(config)
        self._context = context

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.freeze()
        sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
        notify_supervisor(StartupStatus.READY)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._context.notifier.close()
        await super().shutdown(sockets)


settings = Settings()
configure_logging(settings.log_format)
_ApiServer(AppContext(settings)).run([socket.socket(fileno=int(os.environ[LISTENER_FD_VARIABLE]))])
