"""The operator's settings, which pydantic-settings reads from `SLEDGE_*` variables. Options override them.

Each class extends the previous one: `sledge run` uses `ProgramLimits`, `sledge worker` accepts
`WorkerOptions`, `sledge serve` accepts `ServeOptions`, and `Settings` adds the API keys.
"""

import ipaddress
import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    AliasGenerator,
    BeforeValidator,
    ByteSize,
    Field,
    IPvAnyNetwork,
    PlainSerializer,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from sledge.spec.limits import MAX_TIMEOUT_SECONDS

DEFAULT_OWNER = "default"
"""The owner of resources created with `api_key`, or on a service that requires no key."""
S3_SCHEME = "s3://"

_ENVIRONMENT_PREFIX = "SLEDGE_"
_OWNER_KEY_PATTERN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}=\S+")
_ORIGIN_PATTERN = re.compile(r"https?://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:\d+)?")


def get_environment_variable_name(setting: str) -> str:
    return f"{_ENVIRONMENT_PREFIX}{setting.upper()}"


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address. No name is resolved."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _split_list(value: object) -> object:
    """Split a string at commas and whitespace. Return any other `value` unchanged."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _normalize_origin(text: str) -> str:
    """Validate a CORS origin, and return it in lower case without a trailing slash."""
    origin = text.lower().removesuffix("/")
    if not _ORIGIN_PATTERN.fullmatch(origin):
        raise ValueError(f"'{text}' is not an origin such as https://example.org:3000")
    return origin


_LIST_PARSER = BeforeValidator(_split_list)
_LIST_SERIALIZER = PlainSerializer(lambda items: ",".join(map(str, items)))


class ProgramLimits(BaseSettings):
    """Limits on the size of a Stan program and of its variables."""

    model_config = SettingsConfigDict(
        frozen=True,
        hide_input_in_errors=True,
        env_prefix=_ENVIRONMENT_PREFIX,
        env_ignore_empty=True,
        enable_decoding=False,  # Lists are comma-separated, not JSON.
        # Variables are upper-case only, while keyword arguments and errors use the field names.
        case_sensitive=True,
        alias_generator=AliasGenerator(validation_alias=get_environment_variable_name),
        validate_by_name=True,
        loc_by_alias=False,
    )

    max_program_characters: int = Field(
        default=500_000, ge=1000, description="the maximum length of a program's text"
    )
    max_program_tokens: int = Field(
        default=50_000, ge=500, description="the maximum number of tokens in a program"
    )
    # The upper bounds on depth keep the recursion of the type checker and the compiler within their stacks.
    max_statement_depth: int = Field(
        default=100, ge=10, le=200, description="the maximum nesting of blocks, loops, `if` and `else if`"
    )
    max_expression_depth: int = Field(
        default=400, ge=10, le=2000, description="the maximum nesting of operators, calls and indices"
    )
    max_variable_size: int = Field(
        default=100_000_000, ge=100, lt=2**31, description="the maximum number of elements in one variable"
    )


@cache
def get_program_limits() -> ProgramLimits:
    """Return this process's limits. The supervisor passes its options to its children in the environment."""
    return ProgramLimits()


class WorkerOptions(ProgramLimits):
    """The options of `sledge worker`."""

    store: Annotated[str, BeforeValidator(str)] = Field(
        default="sledge-store", description="the directory, or s3://bucket/prefix, for jobs and results"
    )
    redis_url: str | None = Field(
        default=None,
        pattern=r"^(redis|rediss|unix)://",
        description="the Redis server to use; without it, `serve` starts a private one",
    )
    max_stored_size: ByteSize = Field(
        default="4GiB", validate_default=True, gt=0, description="the maximum size of one job's stored draws"
    )
    max_job_memory: ByteSize = Field(
        default="8GiB", validate_default=True, gt=0, description="the memory limit of one job's process"
    )
    max_job_seconds: float = Field(
        default=MAX_TIMEOUT_SECONDS, gt=0, description="the upper bound on a job's `timeout_seconds`"
    )
    min_free_space: ByteSize = Field(
        default="256MiB", validate_default=True, description="the disk space that jobs must leave free"
    )
    drain_seconds: float = Field(
        default=3, ge=0, le=MAX_TIMEOUT_SECONDS, description="how long a shutdown waits for running jobs"
    )
    log_format: Literal["text", "json"] = Field(default="text", description="text or json")

    @field_validator("store")
    @classmethod
    def _check_store(cls, store: str) -> str:
        if "://" in store and not re.match(rf"{S3_SCHEME}[^/]", store):
            raise ValueError(f"the store must be a directory, or {S3_SCHEME}bucket/prefix")
        return store

    @property
    def uses_s3(self) -> bool:
        return self.store.startswith(S3_SCHEME)


class ServeOptions(WorkerOptions):
    """The options of `sledge serve`."""

    host: str = Field(
        default="127.0.0.1", description="the address to listen on; any but loopback requires an API key"
    )
    port: int = Field(default=8000, ge=0, le=65535, description="the port to listen on; 0 selects a free one")
    workers: int = Field(default=2, ge=0, description="the number of concurrent jobs; 0 runs the API alone")
    max_body_size: ByteSize = Field(
        default="64MiB", validate_default=True, gt=0, description="the maximum size of a decompressed body"
    )
    max_dataset_size: ByteSize = Field(
        default="256MiB", validate_default=True, gt=0, description="the maximum size of an uploaded table"
    )
    max_queued_jobs: int = Field(default=20_000, gt=0, description="the maximum number of queued jobs")
    max_jobs_per_owner: int = Field(
        default=10_000, gt=0, description="the maximum number of unfinished jobs of one owner"
    )
    retention_days: float | None = Field(
        default=None, gt=0, le=1e6, description="delete each job this long after it ends; without it, never"
    )
    cors_origins: Annotated[
        tuple[Annotated[str, AfterValidator(_normalize_origin)], ...], _LIST_PARSER, _LIST_SERIALIZER
    ] = Field(default=(), description="origins whose pages may call the API, separated by commas")
    webhook_networks: Annotated[tuple[IPvAnyNetwork, ...], _LIST_PARSER, _LIST_SERIALIZER] = Field(
        default=(), description="private networks that webhooks may reach, as in 10.0.0.0/8,127.0.0.1"
    )


class Settings(ServeOptions):
    """All settings. API keys are not options, because any user of a machine can read a command line."""

    api_key: str | None = Field(default=None, repr=False, description="the key of the default owner")
    api_keys: Annotated[tuple[str, ...], _LIST_PARSER, _LIST_SERIALIZER] = Field(
        default=(), repr=False, description="further keys, as owner=key,owner=key"
    )

    @field_validator("api_keys")
    @classmethod
    def _check_keys(cls, entries: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if not all(map(_OWNER_KEY_PATTERN.fullmatch, entries)):
            raise ValueError("expected owner=key,owner=key, with owners of letters, digits and _.@-")
        keys = [info.data.get("api_key"), *(entry.partition("=")[2] for entry in entries)]
        if len(set(keys)) < len(keys):
            raise ValueError("the same key occurs twice")
        return entries

    @property
    def owners_by_key(self) -> Mapping[str, str]:
        """The owner of each API key. Empty if the service requires no key."""
        owners = {key: owner for owner, key in (entry.split("=", 1) for entry in self.api_keys)}
        return owners | ({self.api_key: DEFAULT_OWNER} if self.api_key else {})

    def to_environment(self) -> dict[str, str]:
        """Serialize every setting as an environment variable, for a child process."""
        return {
            get_environment_variable_name(name): "" if value is None else str(value)
            for name, value in self.model_dump(mode="json").items()
        }


SECRET_SETTINGS = tuple(name for name in Settings.model_fields if name not in ServeOptions.model_fields)
