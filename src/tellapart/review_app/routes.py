"""The HTTP endpoints. A request names a recording by its key, so none contains a file path."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route

from tellapart.editing import requests as edit_requests
from tellapart.errors import TellapartError, UsageError
from tellapart.records import Floats
from tellapart.review_app import tiles, views
from tellapart.review_app.writer import SaveResult, StudyWriter
from tellapart.study.database import ConflictError
from tellapart.study.repository import StudyRepository, open_for_reading

Body = TypeVar("Body")

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class _CorrectionBody(msgspec.Struct):
    revision: int
    requests: list[edit_requests.Request]


class _UndoBody(msgspec.Struct):
    revision: int
    number: int


async def _decode_body(request: Request, body_type: type[Body]) -> Body:
    try:
        return msgspec.json.decode(await request.body(), type=body_type)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise HTTPException(400, f"The request is invalid: {error}") from error


def _create_json_response(content: views.Json) -> Response:
    """The standard encoder escapes the lone surrogates that a filename can hold; msgspec's refuses them."""
    return Response(json.dumps(content, separators=(",", ":")), media_type="application/json")


class _Endpoints:
    def __init__(self, directory: Path, writer: StudyWriter, is_wordless: bool) -> None:
        self._directory, self._writer, self._is_wordless = directory, writer, is_wordless

    def _render_view(self, build_view: Callable[[StudyRepository], views.Json]) -> Response:
        with open_for_reading(self._directory) as study:
            return _create_json_response(build_view(study))

    def get_overview(self, request: Request) -> Response:
        settings = {"isWordless": self._is_wordless, "tileSeconds": tiles.TILE_SECONDS}
        return self._render_view(lambda study: views.build_overview(study) | settings)

    def get_status(self, request: Request) -> Response:
        status = {"isUpdating": self._writer.is_updating, "error": self._writer.error, "message": self._writer.message}
        return self._render_view(lambda study: status | {"revision": study.get_revision()})

    def get_spans(self, request: Request) -> Response:
        return self._render_view(lambda study: views.build_spans(study, request.query_params.getlist("key")))

    def get_recording(self, request: Request) -> Response:
        return self._render_view(lambda study: views.build_recording_detail(study, request.path_params["key"]))

    def get_visits(self, request: Request) -> Response:
        return self._render_view(lambda study: views.build_visits(study, request.path_params["person_id"]))

    def get_audio(self, request: Request) -> Response:
        """The body is little-endian 32-bit floats at 16 kHz."""
        return Response(self._read_tile(request).astype("<f4").tobytes(), media_type="application/octet-stream")

    def get_spectrogram(self, request: Request) -> Response:
        content = msgspec.json.encode(tiles.compute_spectrogram(self._read_tile(request)))
        return Response(content, media_type="application/json")

    async def post_correction(self, request: Request) -> Response:
        body = await _decode_body(request, _CorrectionBody)
        result = await run_in_threadpool(self._writer.save_correction, body.requests, body.revision)
        return await run_in_threadpool(self._render_result, "Saved", result)

    async def post_undo(self, request: Request) -> Response:
        body = await _decode_body(request, _UndoBody)
        result = await run_in_threadpool(self._writer.undo_correction, body.number, body.revision)
        return await run_in_threadpool(self._render_result, "Undone", result)

    def _render_result(self, verb: str, result: SaveResult) -> Response:
        content = {
            "revision": result.revision,
            "number": result.number,
            "changes": msgspec.to_builtins(result.changes),
            "message": f"{verb}: {result.description}. {result.changes.describe()}".strip(),
        }
        key = result.edited_key
        return self._render_view(lambda study: content | {"detail": key and views.build_recording_detail(study, key)})

    def _read_tile(self, request: Request) -> Floats:
        with open_for_reading(self._directory) as study:
            recording = study.get_recording(request.path_params["key"])
        samples = tiles.read_tile(recording, request.path_params["index"], self._is_wordless)
        if samples is None:
            raise HTTPException(404, "The audio of this recording is not available.")
        return samples


def _create_static_route(path: Path) -> Route:
    """The media type is explicit, as some Windows registries map JavaScript to plain text."""
    url_path = "/" if path.name == "index.html" else f"/{path.name}"
    return Route(url_path, lambda request: Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix]))


def _create_error_response(request: Request, error: Exception) -> Response:
    status_code = 409 if isinstance(error, ConflictError) else 400 if isinstance(error, UsageError) else 500
    return PlainTextResponse(str(error).encode(errors="backslashreplace"), status_code)


def create_application(directory: Path, token: str, writer: StudyWriter, is_wordless: bool) -> Starlette:
    endpoints = _Endpoints(directory, writer, is_wordless)
    routes = [
        Route("/api/study", endpoints.get_overview),
        Route("/api/status", endpoints.get_status),
        Route("/api/spans", endpoints.get_spans),
        Route("/api/recordings/{key}", endpoints.get_recording),
        Route("/api/persons/{person_id:int}/visits", endpoints.get_visits),
        Route("/api/audio/{key}/{index:int}", endpoints.get_audio),
        Route("/api/spectrogram/{key}/{index:int}", endpoints.get_spectrogram),
        Route("/api/corrections", endpoints.post_correction, methods=["POST"]),
        Route("/api/undo", endpoints.post_undo, methods=["POST"]),
        *(_create_static_route(path) for path in _STATIC_DIRECTORY.iterdir() if path.suffix in _MEDIA_TYPES),
    ]
    handlers: dict[Any, Any] = {TellapartError: _create_error_response, OSError: _create_error_response}
    return Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=handlers)
