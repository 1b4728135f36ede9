import pytest


def pytest_generate_tests(metafunc):
    if "transport" in metafunc.fixturenames:
        native_only = metafunc.definition.get_closest_marker("native")
        transports = ["native"] if native_only else ["native", "grpc"]
        metafunc.parametrize("transport", transports, indirect=True, scope="module")


@pytest.fixture(scope="module")
def transport(request):
    return request.param
