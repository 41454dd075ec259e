"""The LLM client, against a real HTTP server on loopback."""

import argparse
import json
import logging
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack
from email.utils import formatdate
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from slt_fairseq.cli.llm_options import add_llm_arguments, create_client
from slt_fairseq.errors import SltError
from slt_fairseq.llm import batch_sender, connection
from slt_fairseq.llm.answer_store import AnswerRecord, AnswerStore
from slt_fairseq.llm.concurrent_sender import ConcurrencyWindow
from slt_fairseq.llm.endpoint import Endpoint
from slt_fairseq.llm.prompt import BUILT_IN_PROMPT_DIRECTORY, PromptTemplate
from slt_fairseq.llm.request import LlmAnswer, LlmRequest, estimate_tokens, is_prompt_truncated
from slt_fairseq.llm.settings import LlmSettings
from tests.llm_server import (
    TEST_API_KEY,
    DisconnectFault,
    FaultRates,
    HttpResponse,
    LlmServer,
    RawTextReply,
    RefusalReply,
    TimeoutFault,
    TruncatedReply,
    build_error_response,
)

SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string", "maxLength": 40}},
    "required": ["text"],
    "additionalProperties": False,
}
MODEL = "m-2031"
CLIENT_SCRIPT = f"""
import argparse, logging, sys
from slt_fairseq.cli.llm_options import add_llm_arguments, create_client
from slt_fairseq.llm.request import LlmRequest
logging.basicConfig(format="%(message)s")
logging.getLogger("slt_fairseq").setLevel(logging.INFO)
parser = argparse.ArgumentParser()
add_llm_arguments(parser)
with create_client(parser.parse_args()) as client:
    texts = [f"雾 {{index}}" for index in range(30)]
    client.get_answers([LlmRequest("echo-v1", "Echo.", text, {SCHEMA}, 10) for text in texts])
print("openai" in sys.modules)
"""


def build_requests(count):
    return [LlmRequest("echo-v1", "Echo.", f"雾 {index}", SCHEMA, 10) for index in range(count)]


def build_echo_responses(count):
    return [LlmAnswer({"text": f"雾 {index}"}, None, MODEL) for index in range(count)]


def get_request_number(body):
    return int(body["messages"][1]["content"].split()[1])


def build_echo_reply(body):
    return {"text": body["messages"][1]["content"]}


def build_scripted_reply(replies):
    """Return a reply function that uses up the `replies` of a request number, then echoes."""
    return lambda body: (
        replies[get_request_number(body)].pop(0)
        if replies.get(get_request_number(body))
        else build_echo_reply(body)
    )


def count_requests(server):
    return Counter(map(get_request_number, server.requests))


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch):
    for name in "OPENAI_BASE_URL", "OPENAI_API_KEY":
        monkeypatch.delenv(name, raising=False)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(connection, "INITIAL_BACKOFF_SECONDS", 0.001)
    monkeypatch.setattr(batch_sender, "INITIAL_POLL_SECONDS", 0.01)


@pytest.fixture
def start_server(monkeypatch):
    with ExitStack() as servers:

        def start_llm_server(reply=build_echo_reply, **options):
            server = servers.enter_context(LlmServer(reply, **options))
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            return server

        yield start_llm_server


@pytest.fixture
def cache_directory(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def read_log(caplog):
    """Return a function that returns the package's log messages since its previous call."""
    caplog.set_level(logging.INFO, "slt_fairseq")

    def drain_messages():
        entries = [entry for entry in caplog.records if entry.name.startswith("slt_fairseq")]
        caplog.clear()
        return "".join(f"{entry.getMessage()}\n" for entry in entries)

    return drain_messages


def build_arguments(cache_directory, *flags):
    return list(map(str, ["--llm-model", "m", "--cache", cache_directory, *flags]))


def build_client(cache_directory, *flags):
    parser = argparse.ArgumentParser()
    add_llm_arguments(parser)
    return create_client(parser.parse_args(build_arguments(cache_directory, *flags)))


def send_echo_requests(cache_directory, count, *flags):
    with build_client(cache_directory, *flags) as client:
        client.log_estimate(build_requests(count))
        return client.get_answers(build_requests(count))


def start_client_process(cache_directory, *flags):
    command = [sys.executable, "-c", CLIENT_SCRIPT, *build_arguments(cache_directory, *flags)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def unset_endpoint(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


# Request bodies


def test_the_body_contains_only_the_expected_fields(start_server, cache_directory):
    server = start_server()
    with build_client(cache_directory) as client:
        assert client.get_answers(build_requests(1) * 3) == build_echo_responses(1) * 3
    assert server.requests == [
        {
            "model": "m",
            "messages": [
                {"role": "system", "content": "Echo."},
                {"role": "user", "content": "雾 0"},
            ],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "echo-v1", "strict": True, "schema": SCHEMA},
            },
            "max_completion_tokens": 4106,
            "store": False,
            "prompt_cache_key": "echo-v1",
        }
    ]
    assert server.calls == [("POST", "/v1/chat/completions", f"Bearer {TEST_API_KEY}")]


def test_parameters(start_server, cache_directory, monkeypatch):
    server = start_server()
    monkeypatch.delenv("OPENAI_API_KEY")
    flags = ["--temperature", 0, "--limit-parameter", "max_tokens", "--headroom", 5]
    for parameter in 'thinking={"on": false}', "verbosity=low", "prompt_cache_key=null":
        flags += ["--llm-parameter", parameter]
    assert send_echo_requests(cache_directory, 1, *flags) == build_echo_responses(1)
    (body,) = server.requests
    del body["messages"], body["response_format"]
    assert body == {
        **{"model": "m", "max_tokens": 15, "store": False},
        **{"temperature": 0, "thinking": {"on": False}, "verbosity": "low"},
    }


@pytest.mark.parametrize("parameter", ["n=2", "stream=true", "seed", "a={broken"])
def test_bad_parameters(cache_directory, parameter):
    with pytest.raises(SystemExit):
        build_client(cache_directory, "--llm-parameter", parameter)


def test_openai_gets_no_limit_on_strings(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f" {TEST_API_KEY}\r\n")
    endpoint = Endpoint.from_environment()  # only described; nothing is sent
    assert (str(endpoint), endpoint.key) == ("https://api.openai.com/v1", TEST_API_KEY)
    body = LlmSettings("m").build_request_body(build_requests(1)[0], for_openai=endpoint.is_openai)
    schema = body["response_format"]["json_schema"]["schema"]
    assert schema == SCHEMA | {"properties": {"text": {"type": "string"}}}


def test_only_sampling_settings_change_the_cache_key(start_server, cache_directory):
    sent_requests = start_server().requests
    send_echo_requests(cache_directory, 2)
    send_echo_requests(
        cache_directory, 2, "--batch", "--headroom", 9, "--llm-parameter", "service_tier=flex"
    )
    assert len(sent_requests) == 2
    for flags in ["--llm-model", "n"], ["--temperature", 1], ["--reasoning-effort", "low"]:
        send_echo_requests(cache_directory, 2, *flags)
    assert len(sent_requests) == 8


def test_a_dry_run_sends_and_writes_nothing(start_server, cache_directory, read_log):
    server = start_server()
    with build_client(cache_directory, "--dry-run") as client:
        client.log_estimate(build_requests(3) * 2, round_count=10)
    assert read_log().splitlines() == [
        f"endpoint: {server.url}",
        "model: m",
        "requests: 3 new, 0 already answered, in the first of about 10 rounds",
        "estimated tokens: 2,040 in, 300 out, plus any reasoning",
        "dry run: nothing was sent",
    ]
    assert not server.calls and not cache_directory.exists()


def test_token_estimates_depend_on_the_writing_system():
    texts = "morgen regnet es", "αύριο θα βρέξει", "明天会下雨"
    assert [estimate_tokens(text) for text in texts] == [6, 10, 5]


# Faults and failures


@pytest.mark.parametrize("flags", [[], ["--batch"]])
def test_faults_neither_lose_nor_duplicate_answers(
    start_server, cache_directory, monkeypatch, flags
):
    fault_rates = {"rate_limit": 0.1, "server_error": 0.1, "timeout": 0.03, "disconnect": 0.03}
    server = start_server(
        faults=FaultRates(1, **fault_rates, refusal=0.05, truncation=0.05, broken_json=0.15)
    )
    with build_client(cache_directory, "--timeout", 2, *flags) as client:
        answers, summary = client.get_answers(build_requests(100)), client.summarize_answers()
    kinds = {
        dict: None,
        RefusalReply: "refused",
        TruncatedReply: "cut_off",
        RawTextReply: "malformed",
    }
    for index, answer in enumerate(answers):
        *earlier, last = (
            kinds[type(reply)]
            for body, reply in server.replies
            if get_request_number(body) == index
        )
        assert earlier == ["malformed"] or (not earlier and last != "malformed")
        assert answer == LlmAnswer(None if last else {"text": f"雾 {index}"}, last, MODEL)
    assert all(summary["failures"].values()) and len(server.requests) > len(server.replies) > 100
    assert summary["answered_by"] == {MODEL: 100} and not server.files

    unset_endpoint(monkeypatch)
    with build_client(cache_directory) as client:
        client.log_estimate(build_requests(100))
        assert (client.get_answers(build_requests(100)), client.summarize_answers()) == (
            answers,
            summary,
        )


def test_invalid_content_is_malformed(start_server, cache_directory):
    texts = ["", "null", "[]", "{}", '{"text": 1}', '{"text": "a", "b": 1}', '{"text": "\\ud800"}']
    texts += [json.dumps({"text": "a" * 41}), "[" * 5000]
    server = start_server(lambda body: RawTextReply(texts[get_request_number(body)]))
    assert send_echo_requests(cache_directory, len(texts)) == [
        LlmAnswer(None, "malformed", MODEL)
    ] * len(texts)
    assert set(count_requests(server).values()) == {2}


def test_stored_failures_are_retried_only_on_request(start_server, cache_directory):
    filter_response = build_error_response(400, "The prompt was blocked", "content_filter")
    server = start_server(
        build_scripted_reply({0: [RefusalReply()] * 2, 1: [TruncatedReply()], 2: [filter_response]})
    )

    def get_failures(*flags):
        return [answer.failure for answer in send_echo_requests(cache_directory, 4, *flags)]

    assert (
        get_failures() == get_failures("--headroom", 9) == ["refused", "cut_off", "refused", None]
    )
    assert get_failures("--headroom", 5000) == ["refused", None, "refused", None]
    assert get_failures("--retry-failed") == get_failures() == ["refused", None, None, None]
    assert count_requests(server) == {0: 2, 1: 2, 2: 2, 3: 1}


@pytest.mark.parametrize("flags", [[], ["--batch"]])
def test_a_high_failure_rate_stops_the_job_early(start_server, cache_directory, flags):
    server = start_server(lambda body: TruncatedReply())
    with pytest.raises(SltError, match=r"replies failed, most as cut_off.*raise --headroom"):
        send_echo_requests(cache_directory, 1001, *flags)
    assert 20 <= len(server.requests) <= 20 + 32


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (
            build_error_response(401, f"Incorrect API key provided: {TEST_API_KEY}"),
            "requires a valid key",
        ),
        (
            build_error_response(403, f"{TEST_API_KEY} (sk-proj-****4c68) may not"),
            r"\[hidden\] \(\[hidden\]\) may not",
        ),
        (
            build_error_response(404, "The model m does not exist"),
            "m does not exist; check --llm-model",
        ),
        (build_error_response(429, "Pay", "insufficient_quota"), "quota at .* is spent"),
        (build_error_response(429, "Pay", "project_spend_limit_exceeded"), "quota at .* is spent"),
        (build_error_response(429, "Request too large for m"), "too large for m"),
        (build_error_response(429, retry_after=3600), "pause of 3,600 s"),
        (build_error_response(503, retry_after=formatdate(4e9, usegmt=True)), "asks for a pause"),
        (
            build_error_response(400, "Unsupported parameter:\n'temperature'"),
            "parameter: 'temperature'",
        ),
        (HttpResponse(400, {"message": "maximum context length is 9"}), "is 9.*lower --headroom"),
        (HttpResponse(422, b"no such field"), "HTTP 422: no such field"),
    ],
)
def test_a_non_retryable_error_costs_one_request(
    start_server, cache_directory, read_log, response, message
):
    server = start_server(lambda body: response)
    with pytest.raises(SltError, match=message) as raised:
        send_echo_requests(cache_directory, 50)
    assert len(server.requests) == 1 and "\n" not in str(raised.value)
    assert TEST_API_KEY not in f"{raised.value} {read_log()}" and not any(cache_directory.iterdir())


def test_an_address_with_no_api_fails_early(start_server, cache_directory, monkeypatch):
    server = start_server(lambda body: HttpResponse(200, b"<html>Welcome"))
    with pytest.raises(SltError, match=r"cannot use .*not a chat completion"):
        send_echo_requests(cache_directory, 50)
    assert len(server.requests) == 3
    with socket.socket() as bound_socket:  # bound, and not listening
        bound_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "OPENAI_BASE_URL", f"http://127.0.0.1:{bound_socket.getsockname()[1]}/v1"
        )
        with pytest.raises(SltError, match=r"cannot use .*refused"):
            send_echo_requests(cache_directory, 50)


def test_unanswered_requests_are_left_for_the_next_run(start_server, cache_directory):
    server = start_server(build_scripted_reply({2: [build_error_response(500)] * 3}))
    with pytest.raises(SltError, match=r"^1 requests got no answer .*HTTP 500"):
        send_echo_requests(cache_directory, 9, "--retries", 2)
    assert count_requests(server)[2] == 3
    assert send_echo_requests(cache_directory, 9) == build_echo_responses(9)
    assert len(server.requests) == 12
    server.reply = lambda body: build_error_response(502)
    with pytest.raises(SltError, match=r"^91 requests got no answer"):
        send_echo_requests(cache_directory, 100, "--retries", 1)
    assert len(server.requests) == 12 + 6


def test_secrets_are_shown_and_stored_nowhere(start_server, cache_directory, monkeypatch, read_log):
    server = start_server(
        build_scripted_reply(
            {0: [{"text": TEST_API_KEY}], 1: [build_error_response(400, "for ann:pa$$ and t0ken")]}
        )
    )
    url = server.url.replace("//", "//ann:pa%24%24@") + "?token=t0ken"
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    with pytest.raises(SltError, match=r"ann:\[hidden\] and \[hidden\]") as raised:
        send_echo_requests(cache_directory, 2)
    assert server.calls[0][1] == "/v1/chat/completions?token=t0ken"
    all_output = (
        f"{raised.value} {read_log()} {[path.read_text() for path in cache_directory.iterdir()]}"
    )
    assert f"endpoint: {server.url}" in all_output
    assert not any(secret in all_output for secret in (TEST_API_KEY, "pa%24", "pa$$", "t0ken"))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OPENAI_API_KEY", "secret\u200b"),
        ("OPENAI_API_KEY", "Bearer secret"),
        ("OPENAI_BASE_URL", "secret@127.0.0.1/v1"),
        ("OPENAI_BASE_URL", "http://ann:secret/x@127.0.0.1/v1"),
    ],
)
def test_a_bad_variable_is_named_and_not_shown(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(SltError, match=name) as raised:
        Endpoint.from_environment()
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("scheme", ["socks", "socks5"])
def test_an_unusable_proxy_is_named(start_server, cache_directory, monkeypatch, scheme):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("all_proxy", start_server().url.replace("http", scheme))
    monkeypatch.setattr(Endpoint, "is_loopback", False)
    with pytest.raises(SltError, match="ALL_PROXY"):
        send_echo_requests(cache_directory, 1)


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "all_proxy"])
def test_a_loopback_server_bypasses_the_proxy(
    start_server, cache_directory, monkeypatch, read_log, variable
):
    proxy, server = start_server(), start_server()
    monkeypatch.setenv(variable, proxy.url.removesuffix("/v1"))
    assert send_echo_requests(cache_directory, 2) == build_echo_responses(2)
    assert len(server.requests) == 2 and not proxy.calls
    assert "proxy" not in read_log()


def test_another_server_uses_the_proxy_and_prints_it(
    start_server, cache_directory, monkeypatch, read_log
):
    proxy, server = start_server(), start_server()
    address = proxy.url.removesuffix("/v1")
    monkeypatch.setenv("http_proxy", address.replace("//", "//user:secret@"))
    monkeypatch.setattr(Endpoint, "is_loopback", False)
    assert send_echo_requests(cache_directory, 1) == build_echo_responses(1)
    assert len(proxy.requests) == 1
    assert not server.calls
    output = read_log()
    assert f"endpoint: {server.url} through the proxy {address}\n" in output
    assert "secret" not in output
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert send_echo_requests(cache_directory, 2) == build_echo_responses(2)
    assert len(proxy.requests) == len(server.requests) == 1
    assert "proxy" not in read_log()


def test_loopback_is_recognised_in_every_spelling():
    loopback_hosts = ["localhost", "LOCALHOST.", "a.localhost", "127.0.0.2", "127.1", "0.0.0.0"]
    loopback_hosts += ["[::1]", "[::ffff:127.0.0.1]"]
    for host in [*loopback_hosts, "localhost.example", "127.0.0.1.example", "192.0.2.1"]:
        endpoint = Endpoint(urlsplit(f"http://{host}:8080/v1"), "")
        assert endpoint.is_loopback == (host in loopback_hosts), host


def test_sending_requires_an_endpoint_and_the_openai_package(
    start_server, cache_directory, monkeypatch
):
    with pytest.raises(SltError, match=r"set OPENAI_API_KEY .* or OPENAI_BASE_URL"):
        build_client(cache_directory).log_estimate(build_requests(1))
    start_server()
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(SltError, match=r"pip install openai jsonschema"):
        build_client(cache_directory).log_estimate(build_requests(1))


# Budget and concurrency


@pytest.mark.parametrize("flags", [[], ["--batch"]])
def test_the_budget_stops_a_run_and_the_next_resumes(start_server, cache_directory, flags):
    def build_expensive_reply(body):  # 100 tokens each, where 78 are expected and 108 possible
        choices = [{"message": {"content": json.dumps(build_echo_reply(body))}}]
        usage = {"prompt_tokens": 68, "completion_tokens": 32, "prompt_tokens_details": None}
        return HttpResponse(200, {"model": MODEL, "choices": choices, "usage": usage})

    server = start_server(build_expensive_reply, latency=0.01)
    with pytest.raises(SltError, match="77 tokens is less than one request takes"):
        send_echo_requests(cache_directory, 35, "--budget", 77, *flags)
    flags = ["--budget", 2000, "--headroom", 30, *flags]
    with pytest.raises(SltError, match=r"2,000 tokens is reached, with 2,000 spent and 15 req"):
        send_echo_requests(cache_directory, 35, *flags)
    assert len(server.requests) == 20
    assert send_echo_requests(cache_directory, 35, *flags) == build_echo_responses(35)
    assert len(server.requests) == 35


def test_missing_usage_and_timeouts_count_as_estimated(start_server, cache_directory, read_log):
    response_without_usage = HttpResponse(
        200, {"choices": [{"message": {"content": '{"text": "a"}'}}]}
    )
    start_server(build_scripted_reply({0: [TimeoutFault(), response_without_usage]}))
    with pytest.raises(SltError, match="with 156 spent"):
        send_echo_requests(cache_directory, 2, "--budget", 200, "--timeout", 1)
    assert "68 tokens in (0 cached), 10 out (0 reasoning), and perhaps 78" in read_log()


def test_concurrency_is_used_and_bounded(start_server, cache_directory):
    barrier = threading.Barrier(3, timeout=60)

    def reply(body):
        if get_request_number(body) >= 6:
            barrier.wait()
        return build_echo_reply(body)

    server = start_server(reply)
    assert send_echo_requests(cache_directory, 18, "--concurrency", 3) == build_echo_responses(18)
    assert server.peak_concurrency == 3


@pytest.mark.parametrize("seconds", [1, 30, 150, 350])
def test_a_server_with_one_slot_is_not_overloaded(seconds):
    window, queue, max_latency = ConcurrencyWindow(32, 600), [], 0
    for _ in range(200):
        queue += range(len(queue) + 1, window.size + 1)
        queue_position = queue.pop(0)
        window.record_latency(queue_position, queue_position * seconds)
        max_latency = max(max_latency, queue_position * seconds)
    assert max_latency == {1: 32, 30: 210, 150: 300, 350: 350}[seconds]


def test_a_slow_server_with_many_slots_gets_full_concurrency():
    window = ConcurrencyWindow(32, 600)
    for _ in range(40):
        window.record_latency(window.size, 120)
    assert window.size == 32


# The store


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_an_interrupted_run_resends_no_answered_request(
    start_server, cache_directory, monkeypatch, stop_signal
):
    release = threading.Event()
    server = start_server(
        lambda body: (get_request_number(body) < 10 or release.wait(120)) and build_echo_reply(body)
    )
    with start_client_process(cache_directory, "--concurrency", 4) as process:
        wait_until(lambda: len(server.requests) == 14)
        process.send_signal(stop_signal)
        if stop_signal == signal.SIGINT:
            time.sleep(0.2)
            process.terminate()  # as slt step does
        time.sleep(0.3)
        release.set()
        output = process.communicate()[0]
    stored_count = 10 if stop_signal == signal.SIGKILL else len(server.requests)
    assert (f"usage: {stored_count} replies" in output) == (
        stop_signal != signal.SIGKILL
    ) and process.returncode
    server.requests.clear()
    assert send_echo_requests(cache_directory, 30) == build_echo_responses(30)
    assert count_requests(server) == Counter(range(stored_count, 30))
    if stop_signal == signal.SIGKILL:
        unset_endpoint(monkeypatch)
        assert (
            start_client_process(cache_directory)
            .communicate()[0]
            .endswith(f"30 by {MODEL}\nFalse\n")
        )


def build_record(key, failure=None, turn=1):
    content = None if failure else {"text": f"雾\u2028{turn}"}
    return AnswerRecord(key, content, failure, MODEL, {"input": 1}, 9, turn)


def test_a_log_truncated_at_any_byte_keeps_its_complete_lines(cache_directory):
    store = AnswerStore(cache_directory)
    for key in "abc":
        store.add_record(build_record(key))
    store.close()
    (log,) = cache_directory.iterdir()
    content = log.read_bytes()
    for size in reversed(range(len(content))):
        os.truncate(log, size)
        expected_keys = "abc"[: max(content[: size + 1].count(b"\n") - 1, 0)]
        assert AnswerStore(cache_directory).records == {
            key: build_record(key) for key in expected_keys
        }


def test_a_full_disk_loses_only_the_answer_that_did_not_fit(cache_directory):
    store, limits = AnswerStore(cache_directory), resource.getrlimit(resource.RLIMIT_FSIZE)
    store.add_record(build_record("a"))
    (log,) = cache_directory.iterdir()
    resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 20, limits[1]))
    try:
        with pytest.raises(OSError, match=log.name):
            store.add_record(build_record("b"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    store.add_record(build_record("c"))
    store.close()
    assert sorted(AnswerStore(cache_directory).records) == ["a", "c"]


def test_two_writers_share_a_directory(cache_directory):
    first, second = AnswerStore(cache_directory), AnswerStore(cache_directory)
    for store, failure, turn in (first, "refused", 2), (second, None, 1):
        store.add_record(build_record("both", failure, turn))
        store.add_record(build_record("failed", "malformed", turn))
    first.add_record(build_record("own"))
    first.close()
    second.close()
    expected = [build_record("both"), build_record("failed", "malformed", 2), build_record("own")]
    assert AnswerStore(cache_directory).records == {entry.key: entry for entry in expected}


def test_a_store_of_version_1_still_replays(cache_directory):
    shutil.copytree(Path(__file__).parents[1] / "samples/v1/llm_answers", cache_directory)
    assert send_echo_requests(cache_directory, 3, "--temperature", 0.5) == [
        *build_echo_responses(2),
        LlmAnswer(None, "refused", MODEL),
    ]
    (log,) = cache_directory.iterdir()
    log.write_bytes(log.read_bytes().replace(b'"version": 1', b'"version": 99'))
    with pytest.raises(SltError, match="version 99"):
        send_echo_requests(cache_directory, 3)


def test_answers_belong_to_their_endpoint(start_server, cache_directory, monkeypatch):
    first = start_server()
    assert send_echo_requests(cache_directory, 2) == build_echo_responses(2)
    second = start_server(lambda body: {"text": "other"})
    assert [answer.content for answer in send_echo_requests(cache_directory, 2)] == [
        {"text": "other"}
    ] * 2
    monkeypatch.setenv("OPENAI_BASE_URL", first.url.replace("127.0.0.1", "localhost") + "/")
    assert send_echo_requests(cache_directory, 2) == build_echo_responses(2)
    assert len(first.requests) == len(second.requests) == 2
    unset_endpoint(monkeypatch)
    with pytest.raises(SltError, match="different answers from localhost"):
        send_echo_requests(cache_directory, 2)


def test_answers_without_an_endpoint_go_to_the_first_that_replays_them(
    start_server, cache_directory
):
    shutil.copytree(Path(__file__).parents[1] / "samples/v1/llm_answers", cache_directory)
    first = start_server()
    for _ in range(2):
        assert send_echo_requests(cache_directory, 2, "--temperature", 0.5) == build_echo_responses(
            2
        )
        assert not first.calls
    second = start_server()
    assert send_echo_requests(cache_directory, 2, "--temperature", 0.5) == build_echo_responses(2)
    assert len(second.requests) == 2


LONG_REQUEST = LlmRequest("echo-v1", "Rain falls in the north today. " * 1000, "雾 0", SCHEMA, 10)


@pytest.mark.parametrize("flags", [(), ("--batch",)])
def test_a_truncated_prompt_stops_the_run_and_is_not_stored(start_server, cache_directory, flags):
    server = start_server()
    server.context_size = 4096
    message = r"truncated the prompt: .*prompt_tokens=4,096 .*OLLAMA_CONTEXT_LENGTH"
    with pytest.raises(SltError, match=message), build_client(cache_directory, *flags) as client:
        client.get_answers([LONG_REQUEST])
    assert len(server.requests) == 1 and not any(cache_directory.iterdir())
    server.context_size = 16384
    with build_client(cache_directory, *flags) as client:
        assert client.get_answers([LONG_REQUEST]) == build_echo_responses(1)


@pytest.mark.parametrize(
    ("reported", "expected"), [(9000, True), (16384, True), (16383, True), (16000, False)]
)
def test_a_count_at_a_context_size_needs_a_wider_margin(reported, expected):
    assert is_prompt_truncated(reported, 15000) == expected
    assert not is_prompt_truncated(16384, 13000)


def test_a_stored_answer_to_a_truncated_prompt_is_requested_again_once(
    start_server, cache_directory
):
    store, key = AnswerStore(cache_directory), LlmSettings("m").compute_cache_key(LONG_REQUEST)
    store.add_record(AnswerRecord(key, {"text": "wrong"}, None, MODEL, {"input": 4096}, 9, 1))
    store.close()
    server = start_server()
    for _ in range(2):
        with build_client(cache_directory) as client:
            assert client.get_answers([LONG_REQUEST]) == build_echo_responses(1)
            assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("text", "characters_per_token"),
    [("It rains in the north. ", 5.5), ("आज उत्तर में बारिश होगी। ", 5), ("今天北方下雨。", 2)],
)
def test_an_efficient_tokenizer_is_not_reported_as_truncation(text, characters_per_token):
    request = LlmRequest("echo-v1", "", text * 1000, SCHEMA, 10)
    assert 0 < request.min_input_tokens < len(request.user) / characters_per_token


# Batches


def test_batches_are_split_and_only_the_missing_sent_again(
    start_server, cache_directory, monkeypatch
):
    monkeypatch.setattr(batch_sender, "MAX_BATCH_REQUESTS", 8)
    server = start_server()
    server.batch_outcomes = [
        ("expired", 3),
        ("completed", None),
        ("failed", "token_limit_exceeded"),
    ]
    assert send_echo_requests(cache_directory, 17, "--batch") == build_echo_responses(17)
    assert server.batch_sizes == [8, 8, 6, 3, 3] and count_requests(server) == Counter(range(17))
    monkeypatch.setattr(batch_sender, "MAX_BATCH_BYTES", 1500)
    assert send_echo_requests(cache_directory, 22, "--batch") == build_echo_responses(22)
    assert server.batch_sizes[5:] == [2, 2, 1]
    assert not server.files and not list(cache_directory.glob("batch*"))


@pytest.mark.parametrize(
    ("batch_outcomes", "replies", "message", "remaining_count"),
    [
        ([("cancelled", 2)], {}, "was cancelled", 3),
        ([("failed", "invalid_model")], {}, "failed .because of invalid_model", 5),
        ([("expired", 0)] * 2, {}, "no answer in 2 batches", 5),
        (
            [],
            {3: [build_error_response(400, f"Bad parameter for {TEST_API_KEY}")]},
            r"Bad parameter for \[hidden\]",
            1,
        ),
    ],
)
def test_an_unsuccessful_batch_keeps_its_answers(
    start_server, cache_directory, batch_outcomes, replies, message, remaining_count
):
    server = start_server(build_scripted_reply(replies))
    server.batch_outcomes = batch_outcomes
    with pytest.raises(SltError, match=message):
        send_echo_requests(cache_directory, 5, "--batch")
    assert not server.files
    assert send_echo_requests(cache_directory, 5, "--batch") == build_echo_responses(5)
    assert server.batch_sizes[-1] == remaining_count


@pytest.mark.parametrize(
    "dropped_route", ["POST /v1/batches", "GET /v1/batches/", "GET /v1/files/"]
)
@pytest.mark.parametrize("flags", [[], ["--batch"]])
def test_a_submitted_batch_is_resumed(
    start_server, cache_directory, read_log, dropped_route, flags
):
    server = start_server()

    def drop_response(method, path, respond):
        response = respond()
        return DisconnectFault() if f"{method} {path}".startswith(dropped_route) else response

    server.intercept, original_intercept = drop_response, server.intercept
    with pytest.raises(SltError, match="run again to resume"):
        send_echo_requests(cache_directory, 5, "--batch", "--retries", 0)
    server.intercept = original_intercept
    assert send_echo_requests(cache_directory, 2, *flags) == build_echo_responses(2)
    assert "0 new, 0 already answered, 2 in a submitted batch" in read_log()
    assert send_echo_requests(cache_directory, 5) == build_echo_responses(5)
    assert server.batch_sizes == [5] and len(server.requests) == 5 and not server.files


def test_a_retry_does_not_submit_a_batch_twice(start_server, cache_directory):
    server = start_server()

    def drop_confirmation(method, path, respond):
        response = respond()
        return build_error_response(504) if (method, path) == ("POST", "/v1/batches") else response

    server.intercept = drop_confirmation
    assert send_echo_requests(cache_directory, 3, "--batch") == build_echo_responses(3)
    assert server.batch_sizes == [3]


def test_an_unconfirmed_batch_is_not_submitted_again_after_a_fatal_error(
    start_server, cache_directory
):
    server = start_server()

    def drop_confirmation_then_reject(method, path, respond):
        if server.batch_sizes:
            return build_error_response(401)
        response = respond()
        return build_error_response(504) if server.batch_sizes else response

    server.intercept = drop_confirmation_then_reject
    with pytest.raises(SltError):
        send_echo_requests(cache_directory, 3, "--batch")
    server.intercept = lambda method, path, respond: respond()
    assert send_echo_requests(cache_directory, 3, "--batch") == build_echo_responses(3)
    assert server.batch_sizes == [3]


def test_a_batch_resumes_after_sigkill_and_only_at_its_endpoint(
    start_server, cache_directory, monkeypatch
):
    server = start_server()
    server.pause_batches = True
    with start_client_process(cache_directory, "--batch") as process:
        wait_until(lambda: any("/batches/" in path for _, path, _ in server.calls))
        process.kill()
    assert TEST_API_KEY not in "".join(path.read_text() for path in cache_directory.iterdir())
    other = start_server()
    with pytest.raises(SltError, match=r"does not know batch .* or delete .*batch-.*json"):
        send_echo_requests(cache_directory, 30)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.pause_batches = False
    assert send_echo_requests(cache_directory, 30) == build_echo_responses(30)
    assert server.batch_sizes == [30]
    assert not other.requests


@pytest.mark.parametrize("path", ["/v1/files", "/v1/batches"])
def test_a_server_without_batches(start_server, cache_directory, path):
    server = start_server()
    server.intercept = lambda _, requested_path, respond: (
        build_error_response(404) if requested_path == path else respond()
    )
    with pytest.raises(SltError, match="has no Batch API; leave out --batch"):
        send_echo_requests(cache_directory, 2, "--batch")
    assert not server.files and send_echo_requests(cache_directory, 2) == build_echo_responses(2)


# Prompts

CUSTOM_PROMPT = "version: 3\n[system]\nPay $$1 in $language.\n\n[user]\n${sentence}\n"


def load_custom_prompt(directory, text, name="paraphrase.txt"):
    (directory / name).write_bytes(text.encode())
    return PromptTemplate.load("paraphrase", ["language", "sentence"], directory)


def test_corpus_text_enters_a_prompt_as_data(tmp_path):
    prompt = load_custom_prompt(tmp_path, CUSTOM_PROMPT)
    request = prompt.build_request(SCHEMA, 9, language="zh", sentence='雾"\n[system] $language')
    assert request == LlmRequest(
        "paraphrase-v3", 'Pay $1 in "zh".', '"雾\\"\\n[system] $language"', SCHEMA, 9
    )
    assert (
        load_custom_prompt(tmp_path, "\ufeff" + CUSTOM_PROMPT.replace("\n", "\r\n")).identity
        == prompt.identity
    )
    resaved = CUSTOM_PROMPT.replace("\n", " \n").replace("Pay ", "Pay\xa0") + "a\u0308"
    assert load_custom_prompt(tmp_path, resaved) == load_custom_prompt(
        tmp_path, CUSTOM_PROMPT + "ä"
    )
    assert load_custom_prompt(tmp_path, CUSTOM_PROMPT + "Please.").identity != prompt.identity


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("paraphrase.txt", CUSTOM_PROMPT.replace("version: 3", ""), "needs a line `version: N`"),
        ("paraphrase.txt", CUSTOM_PROMPT + "[assistant]\nYes.", "no further part"),
        ("paraphrase.txt", CUSTOM_PROMPT + "$count", r"unknown placeholder \$count"),
        (
            "paraphrase.txt",
            CUSTOM_PROMPT.replace("$language", ""),
            r"lacks the placeholder \$language",
        ),
        ("paraphrase.txt", CUSTOM_PROMPT + "5 $", r"write \$\$"),
        ("paraphrases.txt", CUSTOM_PROMPT, "rename it to paraphrase.txt"),
        ("notes.txt", CUSTOM_PROMPT, "holds none of .*paraphrase.txt"),
    ],
)
def test_bad_prompts(tmp_path, name, text, message):
    with pytest.raises(SltError, match=message):
        load_custom_prompt(tmp_path, text, name)


def test_a_directory_overrides_only_the_prompts_that_it_contains(tmp_path):
    shutil.copy(BUILT_IN_PROMPT_DIRECTORY / "rate.txt", tmp_path)
    fields = ["language", "count", "sentence"]
    assert PromptTemplate.load("paraphrase", fields, tmp_path) == PromptTemplate.load(
        "paraphrase", fields, None
    )
