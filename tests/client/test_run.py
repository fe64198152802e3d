"""`sledge run`, in this process and on a service."""

import json
import signal
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import pandas as pd
import pytest

from sledge.cli.main import main
from tests.serving import EXAMPLES_DIRECTORY, get_clean_environment, make_long_running_job, wait_until


@pytest.fixture(params=["local", "remote"])
def run_command(request, monkeypatch):
    monkeypatch.delenv("SLEDGE_URL", raising=False)
    url = ["--url", request.getfixturevalue("service").http.base_url] if request.param == "remote" else []
    return lambda *arguments: main(["run", *map(str, (*arguments, *url))])


def write_file(directory, name, content):
    (directory / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return directory / name


def test_a_job_file_prints_a_summary_and_writes_draws(run_command, tmp_path, capsys):
    run_command(EXAMPLES_DIRECTORY / "multilevel.json", "--out", tmp_path / "draws.csv")
    out, err = capsys.readouterr()
    draws = pd.read_csv(tmp_path / "draws.csv")
    [line] = [line for line in out.splitlines() if line.startswith("a[Aitkin]")]
    assert out.split()[:6] == ["variable", "mean", "sd", "5%", "median", "95%"]
    assert (len(draws), line.split()[1]) == (4000, f"{draws['a[Aitkin]'].mean():.3f}")
    assert "The chains converged." in err


def test_a_program_takes_a_data_file_and_warns(run_command, tmp_path, capsys):
    program = write_file(
        tmp_path, "m.stan", "\ufeffdata { real y; } parameters { real m; } model { y ~ normal(m, 1); }"
    )
    run_command(
        program, "--data", write_file(tmp_path, "d.json", '\ufeff{"y": 1}\r\n'), "--draws", 5, "--seed", 1
    )
    assert "NOT CONVERGED" in (err := capsys.readouterr().err) and "Warning (" in err


@pytest.mark.parametrize("last_statement", ["", 'reject("no");'])
def test_printed_lines_are_shown_on_success_and_on_failure(run_command, tmp_path, capsys, last_statement):
    text = (
        f'transformed data {{ print("n is ", 6 * 7); {last_statement} }}'
        + " generated quantities { real x = 1; }"
    )
    with pytest.raises(SystemExit, match="no") if last_statement else nullcontext():
        run_command(write_file(tmp_path, "m.stan", text))
    assert "n is 42\n" in capsys.readouterr().err


def test_another_kind_of_job_prints_its_result(run_command, tmp_path, capsys):
    model = {"priors": {"p": "beta(9, 9)"}, "likelihood": {"heads": "binomial(20, p)"}}
    job = {"kind": "optimize", "objective": "likelihood", "model": model, "data": {"heads": 14}}
    run_command(write_file(tmp_path, "job.json", job))
    assert json.loads(capsys.readouterr().out)["values"]["p"] == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("content", "pattern"),
    [
        ('{"model": ', "is not valid JSON"),
        ({"model": {"priors": {"m": "normal(0, 1"}}}, r"/model/priors/m.*expected '\)'"),
        ({"model": {"priors": {"m": "flat"}, "log_density": "log(-1 - m^2)"}}, "/model/log_density"),
        ({"model": {"priors": {"m": "flat"}}, "dataset": "absent.csv"}, "absent.csv"),
    ],
)
def test_a_failure_is_a_message_and_a_non_zero_exit(run_command, tmp_path, content, pattern):
    with pytest.raises(SystemExit, match=pattern):
        run_command(write_file(tmp_path, "job.json", content))


def test_a_label_that_the_locale_cannot_encode_is_escaped(tmp_path):
    model = {"priors": {"a[town]": "normal(0, 1)"}, "likelihood": {"y": "normal(a[town], 1)"}}
    job = write_file(tmp_path, "job.json", {"model": model, "data": {"town": ["Köln"], "y": [1]}})
    environment = get_clean_environment() | {"PYTHONIOENCODING": "ascii"}
    out = subprocess.check_output([sys.executable, "-m", "sledge", "run", job], env=environment)
    assert rb"a[K\xf6ln]" in out


def test_the_output_file_never_overwrites_an_input(tmp_path):
    table = write_file(tmp_path, "radon.csv", "radon\n1\n")
    with pytest.raises(SystemExit, match="would be overwritten"):
        main(["run", str(EXAMPLES_DIRECTORY / "multilevel.json"), "--data", str(table), "--out", str(table)])


def test_an_interrupt_cancels_the_job(service, tmp_path):
    job = write_file(tmp_path, "job.json", make_long_running_job())
    command = [sys.executable, "-m", "sledge", "run", job, "--url", str(service.http.base_url)]
    # A shell starts a background job with SIGINT ignored, and children inherit that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=get_clean_environment(), preexec_fn=restore_sigint
    ) as process:
        path = f"/v1/jobs/{process.stderr.readline().split()[1]}"
        wait_until(lambda: service.http.get(path).json()["progress"]["phase"] == "sampling")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert service.http.get(path).json()["status"] == "cancelled"


def test_the_levels_option_orders_a_text_column(run_command, tmp_path, capsys):
    model = {"priors": {"a[size]": "normal(0, 1)"}, "likelihood": {"y": "normal(a[size], 1)"}}
    job = {"model": model, "data": {"size": ["high", "low", "medium"], "y": [3, 1, 2]}}
    run_command(write_file(tmp_path, "job.json", job), "--levels", "size=low,medium,high")
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]]
    assert names == ["a[low]", "a[medium]", "a[high]"]
