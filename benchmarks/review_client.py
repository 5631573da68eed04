"""A client of the review server's API, which sends what the page sends."""

import json
import time
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

Json = dict[str, Any]

_POLL_SECONDS = 0.1


class RequestError(Exception):
    """The server refused a request. The message is its reason."""


class ReviewClient:
    def __init__(self, address: str) -> None:
        self.address = address
        self._opener = build_opener(ProxyHandler({}))

    def fetch_json(self, path: str, body: Json | None = None) -> Json:
        try:
            with self._opener.open(f"{self.address}api/{path}", body and json.dumps(body).encode()) as response:
                return json.load(response)
        except HTTPError as error:
            with error:
                raise RequestError(error.read().decode()) from None

    def save_correction(self, *requests: Json) -> Json:
        return self.fetch_json("corrections", {"revision": self.fetch_json("status")["revision"], "requests": requests})

    def undo_correction(self, number: int) -> Json:
        return self.fetch_json("undo", {"revision": self.fetch_json("status")["revision"], "number": number})

    def wait_until_updated(self) -> None:
        """Return once the study's files hold every saved correction."""
        while (status := self.fetch_json("status"))["isUpdating"]:
            time.sleep(_POLL_SECONDS)
        if status["error"]:
            raise RequestError(status["error"])
