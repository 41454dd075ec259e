"""No batch file stays with the provider, even if its upload was never confirmed."""

from tests.llm.test_llm_client import (  # noqa: F401
    build_echo_responses,
    cache_directory,
    isolated_environment,
    send_echo_requests,
    start_client_process,
    start_server,
)
from tests.llm_server import DisconnectFault


def disconnect_first_upload(server, action):
    original_intercept = server.intercept

    def intercept(method, path, respond):
        respond()
        server.intercept = original_intercept
        action()
        return DisconnectFault()

    server.intercept = intercept


def test_a_retried_upload_replaces_the_first(start_server, cache_directory):  # noqa: F811
    server = start_server()
    server.files["theirs"] = b""
    disconnect_first_upload(server, lambda: None)
    assert send_echo_requests(cache_directory, 3, "--batch") == build_echo_responses(3)
    assert list(server.files) == ["theirs"]


def test_the_upload_of_a_killed_run_is_deleted_by_the_next(start_server, cache_directory):  # noqa: F811
    server = start_server()
    disconnect_first_upload(server, lambda: process.kill())
    with start_client_process(cache_directory, "--batch") as process:
        assert process.wait(60) == -9
    assert len(server.files) == 1
    assert send_echo_requests(cache_directory, 30, "--batch") == build_echo_responses(30)
    assert not server.files and not list(cache_directory.glob("batch*"))
