"""An S3 server on loopback, moto's, and an environment in which clients can reach nothing else."""

import logging
import os
import threading
import uuid

import fsspec
import pytest

KEY, SECRET, TOKEN = "dummy-key-id", "dummy/secret+key", "dummy-session-token"


class Server:
    """It keeps its objects while it is down. `refusal` may give, for a request, a status and code to answer with."""

    def __init__(self):
        from moto.server import create_backend_app

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._app, self._lock = create_backend_app("s3"), threading.Lock()
        self.port, self.refusal, self.bytes_sent = 0, None, 0
        self.up()

    def up(self):
        from werkzeug.serving import make_server

        self._server = make_server("127.0.0.1", self.port, self._answer, threaded=True)
        self.port, self.is_up = self._server.port, True
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def down(self):
        self._server.shutdown()
        self._server.server_close()
        self.is_up = False

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    def _answer(self, request, respond):
        if refusal := self.refusal and self.refusal(request):
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            respond(refusal[0], [("Content-Type", "application/xml")])
            error = f"<Error><Code>{refusal[1]}</Code><Message>{refusal[1]} for {KEY}</Message></Error>"
            return [b"" if request["REQUEST_METHOD"] == "HEAD" else error.encode()]
        with self._lock:  # moto's objects are not safe between threads
            body = b"".join(self._app(request, respond))
            self.bytes_sent += len(body)
        return [body]


@pytest.fixture(scope="session")
def s3_server():
    server = Server()
    yield server
    server.down()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The server, with a client in `.fs` and the URL of a new bucket in `.bucket`."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": s3_server.endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": TOKEN,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",  # botocore's own retries would add many seconds to each failure
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    s3_server.fs = fsspec.filesystem("s3", endpoint_url=s3_server.endpoint, use_listings_cache=False)
    s3_server.bucket = f"s3://b{uuid.uuid4().hex}"
    s3_server.fs.mkdir(s3_server.bucket)
    yield s3_server
    s3_server.refusal = None
    if not s3_server.is_up:
        s3_server.up()
    s3_server.fs.rm(s3_server.bucket, recursive=True)
