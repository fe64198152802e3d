"""Hooks that Schemathesis loads in its own process."""

import os

import schemathesis


@schemathesis.hook
def before_call(context, case, kwargs):
    # The service would send a request to the generated webhook URL.
    if isinstance(case.body, dict):
        case.body.pop("webhook", None)
    # A generated id would only ever exercise the 404 response.
    if "job_id" in (case.path_parameters or {}) and case.method != "DELETE":
        case.path_parameters["job_id"] = os.environ["FUZZED_JOB_ID"]
