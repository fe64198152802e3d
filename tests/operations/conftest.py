import pytest

pytest.register_assert_rewrite("tests.operations.fault_injection", "tests.operations.adversarial_programs")

from tests.operations.restricted_service import RestrictedService  # noqa: E402


@pytest.fixture(scope="package")
def restricted_service(tmp_path_factory):
    service_process = RestrictedService(tmp_path_factory.mktemp("restricted"))
    yield service_process
    service_process.stop()
