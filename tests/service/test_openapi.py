"""Conformance of the service's responses to its OpenAPI document."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema_rs

from tests.serving import TIMEOUT_SECONDS, load_example

# For a longer run: FUZZING="--phases examples,coverage,fuzzing --max-examples 60"
FUZZING_OPTIONS = os.environ.get("FUZZING", "--phases examples,fuzzing --max-examples 10")
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance"
)


def test_no_fuzzed_request_gets_a_5xx_or_an_undocumented_response(start_service, tmp_path):
    service = start_service("--workers", 1)
    job = service.run_job(load_example("eight_schools", draws=50, chains=2, warmup=50, save_warmup=True))
    document = service.http.get("/openapi.json").json()
    for schema in document["components"]["schemas"].values():
        if "webhook" in schema.get("properties", ()):
            schema["properties"]["webhook"] = {"type": "null"}
    (tmp_path / "openapi.json").write_text(json.dumps(document))

    command = [Path(sys.executable).with_name("schemathesis"), "run", "openapi.json", "--checks", CHECKS]
    command += ["--url", str(service.http.base_url), "--generation-deterministic", *FUZZING_OPTIONS.split()]
    command += ["--request-timeout", str(TIMEOUT_SECONDS), "--suppress-health-check", "too_slow"]
    hooks = {
        "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("fuzzing_hooks.py")),
        "FUZZED_JOB_ID": job["id"],
    }
    environment = os.environ | hooks | {"NO_PROXY": "127.0.0.1"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    print(result.stdout)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in service.log


def find_schema_references(schema):
    """Return the names of the components that `schema` references directly, as array items or as
    alternatives.
    """
    if "$ref" in schema:
        return [schema["$ref"].rpartition("/")[2]]
    subschemas = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *filter(None, [schema.get("items")])]
    return [name for subschema in subschemas for name in find_schema_references(subschema)]


def test_every_json_response_has_a_schema_and_a_valid_example(service):
    document = service.http.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    bodies = {
        (path, status): find_schema_references(content["schema"])
        for path, operations in document["paths"].items()
        for operation in operations.values()
        for status, response in operation["responses"].items()
        for media_type, content in response.get("content", {}).items()
        if media_type.endswith("json")
    }
    names = {name for names in bodies.values() for name in names}

    assert [location for location, names in bodies.items() if not names] == []
    assert sorted(name for name in names if "examples" not in schemas[name]) == []
    for name in names:
        for example in schemas[name]["examples"]:
            jsonschema_rs.validate(schemas[name] | {"components": document["components"]}, example)
