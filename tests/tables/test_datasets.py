"""The dataset routes, and jobs that use datasets."""

import pytest

from tests.serving import EXAMPLES_DIRECTORY, load_example, make_long_running_job, make_stan_job

RADON = (EXAMPLES_DIRECTORY / "radon.csv").read_text()
MULTILEVEL = (EXAMPLES_DIRECTORY / "multilevel.stan").read_text()
MEAN_MODEL = {"priors": {"m": "normal(0, 9)"}, "likelihood": {"y": "normal(m, 1)"}}


def upload_dataset(service, text, **request_options):
    response = service.http.post("/v1/datasets", content=text, **request_options)
    assert response.status_code == 201, response.text
    return response.json()


def post_invalid_spec(service, spec, path="/v1/jobs", **request_options):
    """POST `spec`, assert that the status is 422, and return the first error."""
    response = service.http.post(path, json=spec, **request_options)
    assert response.status_code == 422, response.text
    return response.json()["errors"][0]


def test_job_and_stored_spec_remain_usable_after_dataset_deletion(service):
    dataset = upload_dataset(service, RADON, params={"name": "radon"})
    path = f"/v1/datasets/{dataset['id']}"
    assert [(column["name"], column["type"]) for column in dataset["columns"]] == [
        ("county", "text"),
        ("floor", "integer"),
        ("radon", "real"),
    ]
    assert service.http.get(path).json() == dataset == service.http.get("/v1/datasets").json()["datasets"][0]
    spec = load_example("multilevel", dataset=dataset["id"], draws=50)
    blocker = service.submit_job(make_long_running_job())
    job = service.submit_job(spec)
    assert service.http.delete(path).status_code == 204
    service.cancel_job(blocker)
    assert service.wait_for_job(job)["status"] == "succeeded"
    assert service.http.get(path).status_code == 404
    assert post_invalid_spec(service, spec)["pointer"] == "/dataset"
    stored_spec = service.read_json(job, "spec")
    assert (stored_spec["dataset"], stored_spec["data"]) == (dataset["id"], {})
    resubmitted_job = service.run_job(stored_spec)
    samples = service.read_json(job, "samples", var="a[St. Louis]")
    service.http.delete(job["links"]["self"])
    assert (
        service.read_json(
            service.run_job(service.read_json(resubmitted_job, "spec")), "samples", var="a[St. Louis]"
        )
        == samples
    )


def test_localized_spreadsheet_export_gives_identical_draws(service):
    localized = RADON.replace(",", ";").replace(".", ",").replace("St,", "St.").replace("radon", " radon ")
    exported = "\ufeffRadon survey;;\r\n;;\r\n" + localized.replace("\nCass", "\n;;\nCass").replace(
        "\n", "\r\n"
    )
    clean, from_export = (
        service.read_json(
            service.run_job(
                load_example("multilevel", dataset=upload_dataset(service, text)["id"], draws=50)
            ),
            "samples",
        )
        for text in (RADON, exported)
    )
    assert clean == from_export


def test_r_table_with_dates_and_codes_labels_the_results(service):
    text = '"site" "day" "y"\n"1" 1.1 "1/1/2026" 1.5\n"2" 1.10 "12/30/2025" 2.5\n"3" 1.2 "1/1/2026" 3.5\n'
    dataset = upload_dataset(service, text.encode("utf-16"))
    assert [column["type"] for column in dataset["columns"]] == ["real", "date", "real"]
    priors = {"a[site]": "normal(0, 1)", "b[day]": "normal(0, 1)"}
    model = {"priors": priors, "likelihood": {"y": "normal(a[site] + b[day], 1)"}}
    job = service.run_job({"model": model, "dataset": dataset["id"], "draws": 50})
    variables = [row["variable"] for row in service.read_json(job, "summary")]
    assert variables == ["a[1.1]", "a[1.10]", "a[1.2]", "b[2025-12-30]", "b[2026-01-01]"]


@pytest.mark.parametrize("model", [load_example("multilevel")["model"], {"stan": MULTILEVEL}])
def test_case_differences_in_headers_and_levels_give_identical_draws(service, model):
    def make_spec(text, **options):
        return {
            "model": model,
            "dataset": upload_dataset(service, text, params=options)["id"],
            "draws": 50,
            "seed": 1,
        }

    mixed_case = RADON.replace("county,floor,radon", "County,FLOOR,Radon").replace("Hennepin", "HENNEPIN", 1)
    assert (
        "'HENNEPIN', and another row has 'Hennepin'"
        in post_invalid_spec(service, make_spec(mixed_case))["detail"]
    )
    clean, merged = (
        service.run_job(spec) for spec in (make_spec(RADON), make_spec(mixed_case, spellings="merge"))
    )
    assert service.read_json(clean, "samples") == service.read_json(merged, "samples")


@pytest.mark.parametrize(("header", "name"), [("Y,other", "y"), ("Mass,MASS", "mass")])
def test_case_insensitive_matching_skips_single_letters_and_ambiguous_columns(service, header, name):
    model = MEAN_MODEL | {"likelihood": {name: "normal(m, 1)"}}
    error = post_invalid_spec(
        service, {"model": model, "dataset": upload_dataset(service, f"{header}\n1,2\n")["id"]}
    )
    assert f"'{name}' is not in the data" in error["detail"]


@pytest.mark.parametrize(
    "model", [MEAN_MODEL, {"stan": "data { int N; vector[N] y; } parameters { real m; }"}]
)
def test_empty_cell_is_rejected_only_in_a_used_column(service, model):
    dataset = upload_dataset(service, "unused,y\n,1\n2,\n")
    error = post_invalid_spec(service, {"model": model, "dataset": dataset["id"]})
    assert error["pointer"] == "/dataset"
    assert error["detail"].startswith("column 'y', row 3 of the file (data row 2), is empty")


@pytest.mark.parametrize(("cell", "expected_text"), [("-2", "is -2"), ("1.7", "is 1.7"), ("two", "is 'two'")])
def test_invalid_count_error_reports_cell_location(service, cell, expected_text):
    dataset = upload_dataset(service, f"Bird count\n3\n4\n{cell}\n")
    text = "data { int N; array[N] int Bird_count; } model { Bird_count ~ poisson(2); }"
    for model in ({"stan": text}, MEAN_MODEL | {"likelihood": {"Bird count": "poisson_log(m)"}}):
        error = post_invalid_spec(service, {"model": model, "dataset": dataset["id"]})
        assert f"column 'Bird count', row 4 of the file (data row 3), {expected_text}" in error["detail"]


def test_stan_program_infers_sizes_and_shared_levels_from_columns(service):
    dataset = upload_dataset(service, "home,away,margin\nb,a,10\nc,b,20\n")
    text = """data { int N, T; array[N] int home, away; vector[N] margin; real sd; }
              parameters { vector[T] skill; }
              model { skill[1] ~ normal(0, sd); margin ~ normal(skill[home] - skill[away], sd); }"""
    job = service.run_job(make_stan_job(text, dataset=dataset["id"], data={"sd": 0.01}))
    means = {row["variable"]: round(row["mean"]) for row in service.read_json(job, "summary")}
    assert means == {"skill[a]": 0, "skill[b]": 10, "skill[c]": 30}
    assert (
        post_invalid_spec(service, make_stan_job(text, dataset=dataset["id"], data={"margin": 1}))["pointer"]
        == "/data/margin"
    )


def test_model_check_returns_an_equivalent_stan_program(service):
    spec = load_example("multilevel", dataset=upload_dataset(service, RADON)["id"], draws=50)
    checked = service.http.post("/v1/models/check", json=spec).json()
    [a] = [variable for variable in checked["variables"] if variable["name"] == "a"]
    assert (a["block"], a["shape"], a["labels"][0][:2]) == ("parameters", [12], ["Aitkin", "Anoka"])
    stan_job, compact_job = (
        service.run_job(spec | {"model": {"stan": checked["stan"]}}),
        service.run_job(spec),
    )
    assert service.read_json(stan_job, "summary") == service.read_json(compact_job, "summary")
    assert (
        post_invalid_spec(service, {"model": {"priors": {"a": "normal(0)"}}}, "/v1/models/check")["column"]
        == 1
    )


def test_upload_with_idempotency_key_is_deduplicated(service):
    headers = {"Idempotency-Key": "once"}
    assert upload_dataset(service, "y\n1\n", headers=headers) == upload_dataset(
        service, "y\n1\n", headers=headers
    )
    assert service.http.post("/v1/datasets", content="y\n2\n", headers=headers).status_code == 422
    unknown = service.http.post("/v1/datasets?decimals=comma", content="y\n2\n")
    assert "Did you mean 'decimal'" in unknown.json()["detail"]


def test_dataset_and_its_copies_are_isolated_by_owner(start_service):
    service = start_service(
        "--workers", 0, "--max-dataset-size", "1KiB", environment={"SLEDGE_API_KEYS": "red=a,blue=b"}
    )
    red, blue = ({"Authorization": f"Bearer {key}"} for key in "ab")
    dataset = upload_dataset(service, "y\n1\n", headers=red)
    job = service.http.post(
        "/v1/jobs", json={"model": MEAN_MODEL, "dataset": dataset["id"]}, headers=red
    ).json()
    stored = service.http.get(job["links"]["spec"], headers=red).json()
    assert post_invalid_spec(service, stored, headers=blue)["pointer"] == "/dataset"
    assert service.http.get("/v1/datasets", headers=blue).json() == {"datasets": []}
    for method in ("GET", "DELETE"):
        assert service.http.request(method, f"/v1/datasets/{dataset['id']}", headers=blue).status_code == 404
    too_large = service.http.post("/v1/datasets", content="y\n" + "1\n" * 1000, headers=red)
    assert (too_large.status_code, "--max-dataset-size" in too_large.text) == (413, True)
