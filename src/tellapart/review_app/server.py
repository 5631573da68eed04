"""The review page's HTTP server, which runs in a background thread."""

import secrets
import socket
import threading
from pathlib import Path
from typing import Self

import uvicorn

from tellapart.errors import UsageError
from tellapart.parallel import validate_job_count
from tellapart.review_app.access_control import AccessControlMiddleware
from tellapart.review_app.routes import create_application
from tellapart.review_app.writer import StudyWriter, join_thread

_LOOPBACK_HOST = "127.0.0.1"


def _create_listener(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_LOOPBACK_HOST, port))
    except (OSError, OverflowError) as error:
        raise UsageError(f"Port {port} cannot be used: {error}. Choose another, or leave the port out.") from error
    # Connections inherit this. asyncio sets it only if `proto` is IPPROTO_TCP, and `create_server` leaves that at 0.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class ReviewServer:
    """A running server. It stops at `close`, or at the end of its `with` block."""

    def __init__(self, study_directory: Path, *, wordless: bool, port: int, jobs: int | None) -> None:
        job_count, listener, token = validate_job_count(jobs), _create_listener(port), secrets.token_urlsafe(24)
        port = listener.getsockname()[1]
        self.address = f"http://{_LOOPBACK_HOST}:{port}/{token}/"
        """The page's URL. Its token lets anyone on this machine hear and correct the study."""
        self._writer = StudyWriter(study_directory, job_count)
        application = create_application(study_directory, token, self._writer, wordless)
        config = uvicorn.Config(
            AccessControlMiddleware(application, token, port),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._serve_requests, args=[listener], daemon=True)
        self._thread.start()

    def _serve_requests(self, listener: socket.socket) -> None:
        with listener:
            self._server.run([listener])

    def wait(self) -> None:
        """Block until the server stops, or raise `KeyboardInterrupt`."""
        join_thread(self._thread)

    def close(self) -> None:
        """Stop serving. Returns once every saved correction is in the study's audio, tables and measures."""
        self._server.should_exit = True
        self.wait()
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ReviewServer at {self.address}>"
