"""The FastAPI application."""

from http import HTTPStatus
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer

from .access import add_access_middleware
from .background import run_background_tasks
from .context import AppContext
from .errors import describe_error_responses, install_error_handlers
from .openapi import add_examples
from .routes import datasets, documents, events, health, jobs, metrics, models, pages, results, samples

_COMMON_ERRORS = {
    HTTPStatus.UNAUTHORIZED: "The API key is missing or invalid.",
    HTTPStatus.FORBIDDEN: "The service has no API key, and the Host or Origin header is not allowed.",
    HTTPStatus.SERVICE_UNAVAILABLE: "Redis or the store is unavailable, or the job index is being rebuilt.",
}
_VALIDATION_ERRORS = {HTTPStatus.UNPROCESSABLE_ENTITY: "The spec or a parameter is invalid; see `errors`."}


def create_app(context: AppContext) -> FastAPI:
    """Build the application with its middleware, error handlers and routes, sharing `context` among them."""
    app = FastAPI(
        title="Sledge",
        summary="POST a Stan program and data, get a posterior.",
        version=version("sledge-mcmc"),
        lifespan=run_background_tasks,
        docs_url=None,
        redoc_url=None,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
        responses=describe_error_responses(_COMMON_ERRORS),
    )
    app.state.context = context
    add_access_middleware(app, context)
    app.add_middleware(
        metrics.RequestMetricsMiddleware
    )  # Added last, so that it also counts the requests that `AccessMiddleware` rejects.
    install_error_handlers(app)
    # This dependency only documents the API key in OpenAPI. `AccessMiddleware` enforces it.
    security = [Depends(HTTPBearer(auto_error=False))] if context.settings.owners_by_key else []
    for router in (
        jobs.router,
        samples.router,
        results.router,
        documents.router,
        events.router,
        datasets.router,
        models.router,
    ):
        app.include_router(
            router, dependencies=security, responses=describe_error_responses(_VALIDATION_ERRORS)
        )
    app.include_router(metrics.router, dependencies=security)
    app.include_router(health.router)
    app.include_router(pages.router)
    add_examples(app)
    return app
