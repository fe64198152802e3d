"""How `sledge serve` and `sledge worker` combine options and environment variables."""

import pytest

from sledge.cli import commands
from sledge.cli.main import main
from sledge.spec.settings import Settings


@pytest.fixture
def parse_settings(monkeypatch):
    """Return a function that runs the command up to the point where it has its settings."""

    def parse(*arguments):
        received = []
        for name in ("serve", "run_worker"):
            monkeypatch.setattr(commands, name, received.append)
        main(arguments)
        return received[0]

    return parse


def test_an_option_overrides_its_variable_and_an_empty_variable_is_unset(parse_settings, monkeypatch):
    for name, value in {"PORT": "1", "WORKERS": "7", "MAX_BODY_SIZE": "", "API_KEYS": "a=x, b=y"}.items():
        monkeypatch.setenv(f"SLEDGE_{name}", value)

    settings = parse_settings("serve", "--port", "2", "--max-job-memory", "1MiB")

    assert (settings.port, settings.workers) == (2, 7)
    assert (settings.max_job_memory, settings.max_body_size) == (2**20, 64 * 2**20)
    assert settings.owners_by_key == {"x": "a", "y": "b"}


def test_settings_round_trip_through_the_environment(parse_settings, monkeypatch):
    origins, networks = "http://[::1]:3000,https://Example.org/", "10.0.0.0/8 127.0.0.1"
    settings = parse_settings("serve", "--cors-origins", origins, "--webhook-networks", networks)
    for name, value in settings.to_environment().items():
        monkeypatch.setenv(name, value)

    assert settings.cors_origins == ("http://[::1]:3000", "https://example.org")
    assert list(map(str, settings.webhook_networks)) == ["10.0.0.0/8", "127.0.0.1/32"]
    assert Settings().model_dump() == settings.model_dump()


@pytest.mark.parametrize("arguments", [("serve", "--api-key", "x"), ("worker", "--port", "1")])
def test_keys_are_not_options_and_a_worker_has_no_api_options(parse_settings, capsys, arguments):
    with pytest.raises(SystemExit):
        parse_settings(*arguments)
    assert "unrecognized arguments" in capsys.readouterr().err


def test_a_repeated_option_overrides_the_earlier_value(parse_settings):
    arguments = ("serve", "--webhook-networks", "10.0.0.0/8", "--webhook-networks")

    assert list(map(str, parse_settings(*arguments, "127.0.0.1").webhook_networks)) == ["127.0.0.1/32"]
    assert parse_settings(*arguments, "").webhook_networks == ()


def test_only_upper_case_variables_are_read(parse_settings, monkeypatch):
    for name in ("sledge_store", "Sledge_Api_Key", "store", "STORE"):
        monkeypatch.setenv(name, "ignored")

    settings = parse_settings("serve")

    assert (settings.store, settings.api_key) == ("sledge-store", None)


def test_an_invalid_value_names_its_option_and_variable(parse_settings):
    with pytest.raises(SystemExit, match=r"--retention-days \(or SLEDGE_RETENTION_DAYS\)"):
        parse_settings("serve", "--retention-days", "None")
