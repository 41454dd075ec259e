"""A loopback server for OpenAI's chat, files and batches APIs, with fault injection."""

import json
import random
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import urlsplit

TEST_API_KEY = "test-key-5f0c1d7e9a3b4c68"


class RefusalReply:
    pass


class TruncatedReply:
    pass


@dataclass
class RawTextReply:
    """The model's text, sent without JSON encoding."""

    text: str


@dataclass
class HttpResponse:
    """A complete response. A bytes body is sent unchanged, and any other as JSON."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


class TimeoutFault:
    """No response until the client times out."""


class DisconnectFault:
    """The connection closes without a response."""


def count_tokens(text):
    return len(text.encode()) // 4 + 1


def build_error_response(status, message="failed", code=None, **headers):
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return HttpResponse(status, {"error": {"message": message, "code": code}}, headers)


@dataclass
class FaultRates:
    """The probability of each fault per attempt. A request gets the same faults in every run."""

    seed: int = 0
    rate_limit: float = 0.0
    server_error: float = 0.0
    timeout: float = 0.0
    disconnect: float = 0.0
    refusal: float = 0.0
    truncation: float = 0.0
    broken_json: float = 0.0

    def sample_fault(self, text, attempt):
        weighted_faults = [
            (
                build_error_response(429, "slow down", "rate_limit_exceeded", retry_after=0.01),
                self.rate_limit,
            ),
            (build_error_response(500), self.server_error),
            (TimeoutFault(), self.timeout),
            (DisconnectFault(), self.disconnect),
            (RefusalReply(), self.refusal),
            (TruncatedReply(), self.truncation),
            (RawTextReply('{"text": "unfinished'), self.broken_json),
        ]
        faults, weights = zip(*weighted_faults, strict=True)
        rng = random.Random(f"{self.seed} {attempt} {text}")
        return rng.choices([*faults, None], [*weights, 1 - sum(weights)])[0]


class LlmServer:
    """`reply(body)` returns the answer to a chat request: a dict, or one of the classes above.

    `requests` lists the chat bodies received, directly or in batches, and `replies` each body that
    a model replied to, with that reply. `batch_outcomes` scripts the next batches: a status and the
    number of lines with a result, or for `failed` an error code. No batch ends while
    `pause_batches` is set.
    """

    def __init__(self, reply, latency=0.0, faults=None):
        self.reply, self.latency, self.faults = reply, latency, faults
        self.requests, self.replies, self.calls = [], [], []
        self.files, self.batches, self.batch_sizes, self.batch_outcomes = {}, {}, [], []
        self.pause_batches, self._filenames = False, {}
        self.context_size = sys.maxsize  # longer prompts are truncated silently, as by Ollama
        self.intercept = lambda method, path, respond: respond()
        self.peak_concurrency = self._active_count = 0
        self._attempt_counts, self._ids, self._lock = Counter(), count(1), threading.Lock()
        self._http = _HttpServer(("127.0.0.1", 0), _RequestHandler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": TEST_API_KEY}

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def route_request(self, method, path, headers, data):
        match method, *path.split("/")[1:]:
            case "POST", "v1", "chat", "completions":
                return self._handle_chat_request(json.loads(data))
            case "POST", "v1", "files":
                header = f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode()
                parts = message_from_bytes(header + data).get_payload()
                (part,) = (part for part in parts if part.get_filename())
                file = self._store_file(part.get_payload(decode=True))
                self._filenames[file] = part.get_filename()
                return HttpResponse(200, {"id": file})
            case "GET", "v1", "files":
                entries = [
                    {"id": file, "filename": self._filenames.get(file)} for file in self.files
                ]
                return HttpResponse(200, {"data": entries, "has_more": False})
            case "GET", "v1", "files", file, "content" if file in self.files:
                return HttpResponse(200, self.files[file])
            case "DELETE", "v1", "files", file if file in self.files:
                del self.files[file]
                return HttpResponse(200, {"id": file, "deleted": True})
            case "POST", "v1", "batches":
                batch = {**json.loads(data), "id": f"batch_{next(self._ids)}"}
                self.batches[batch["id"]] = batch | {"status": "validating"}
                self.batch_sizes.append(self.files[batch["input_file_id"]].count(b"\n"))
                return HttpResponse(200, self.batches[batch["id"]])
            case "GET", "v1", "batches":
                return HttpResponse(
                    200, {"data": [*self.batches.values()][::-1], "has_more": False}
                )
            case "GET", "v1", "batches", batch if batch in self.batches:
                return HttpResponse(200, self._advance_batch(self.batches[batch]))
        return build_error_response(404, "no such path")

    def _handle_chat_request(self, body):
        with self._lock:
            self._active_count += 1
            self.peak_concurrency = max(self.peak_concurrency, self._active_count)
        try:
            time.sleep(self.latency)
            return self._create_completion(body)
        finally:
            with self._lock:
                self._active_count -= 1

    def _create_completion(self, body):
        prompt = "".join(message["content"] for message in body["messages"])
        with self._lock:
            self.requests.append(body)
            self._attempt_counts[prompt] += 1
            fault = self.faults and self.faults.sample_fault(prompt, self._attempt_counts[prompt])
        reply = fault or self.reply(body)
        if isinstance(reply, HttpResponse | TimeoutFault | DisconnectFault):
            return reply
        self.replies.append((body, reply))
        message, finish_reason = {"role": "assistant", "content": None, "refusal": None}, "stop"
        if isinstance(reply, RefusalReply):
            message["refusal"] = "I cannot help with that."
        elif isinstance(reply, TruncatedReply):
            message["content"], finish_reason = '{"', "length"
        else:
            is_raw = isinstance(reply, RawTextReply)
            message["content"] = reply.text if is_raw else json.dumps(reply, ensure_ascii=False)
        usage = {
            "prompt_tokens": min(count_tokens(prompt), self.context_size),
            "completion_tokens": len(message["content"] or "") // 4 + 1,
        }
        choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
        return HttpResponse(
            200, {"model": f"{body['model']}-2031", "choices": choices, "usage": usage}
        )

    def _store_file(self, data):
        name = f"file-{next(self._ids)}"
        self.files[name] = data
        return name

    def _advance_batch(self, batch):
        if self.pause_batches or batch["status"] != "validating":
            return batch
        status, detail = self.batch_outcomes.pop(0) if self.batch_outcomes else ("completed", None)
        batch["status"] = status
        if status == "failed":
            batch["errors"] = {"data": [{"code": detail, "message": f"because of {detail}"}]}
            return batch
        results = {"output_file_id": [], "error_file_id": []}
        for index, line in enumerate(
            map(json.loads, self.files[batch["input_file_id"]].splitlines())
        ):
            response = (
                self._create_completion(line["body"]) if detail is None or index < detail else None
            )
            result = {"response": None, "error": {"code": f"batch_{status}"}}
            if isinstance(response, HttpResponse):
                result = {"response": {"status_code": response.status, "body": response.body}}
            kind = "output_file_id" if getattr(response, "status", 0) == 200 else "error_file_id"
            result["custom_id"] = line["custom_id"]
            results[kind].insert(0, json.dumps(result, ensure_ascii=False) + "\n")
        batch["request_counts"] = {"completed": len(results["output_file_id"])}
        for kind, lines in results.items():
            batch[kind] = self._store_file("".join(lines).encode()) if lines else None
        return batch


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_api_request(self):
        owner, path = self.server.owner, urlsplit(self.path).path
        length = int(self.headers.get("Content-Length", 0))
        data = self.rfile.read(length)
        owner.calls.append((self.command, self.path, self.headers.get("Authorization")))
        response = DisconnectFault()
        if len(data) == length:
            response = owner.intercept(
                self.command,
                path,
                lambda: owner.route_request(self.command, path, self.headers, data),
            )
        if isinstance(response, TimeoutFault):
            self.rfile.read(1)
        if not isinstance(response, HttpResponse):
            self.close_connection = True
            return
        body = (
            response.body
            if isinstance(response.body, bytes)
            else json.dumps(response.body).encode()
        )
        self.send_response(response.status)
        headers = {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **response.headers,
        }
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = handle_api_request

    def log_message(self, *_):
        pass
