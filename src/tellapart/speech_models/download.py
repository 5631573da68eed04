"""Model lookup and download. This is the only module that opens a network connection to another host."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tellapart.errors import TellapartError
from tellapart.speech_models.registry import CAMPPLUS, SEGMENTATION, HubModel
from tellapart.speech_models.runtime import get_model_checksum

_logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 5  # unless HF_HUB_ETAG_TIMEOUT is set
_HUB_SETTINGS = {
    "HF_HUB_DISABLE_TELEMETRY": True,
    "HF_HUB_DISABLE_XET": True,  # Xet uses hosts and routes that a mirror at HF_ENDPOINT does not serve
    "HF_HUB_DISABLE_SYMLINKS_WARNING": True,  # it tells Windows users to run as administrator
}
_OFFLINE_HINT = (
    "On a machine with network access, run `tellapart models --to DIR`, copy DIR here and pass `--models DIR`; "
    "or use `--method classic`, which needs no download."
)


@contextmanager
def _override_hub_settings() -> Iterator[None]:
    """Set `_HUB_SETTINGS` for one download. Environment variables have no effect once the hub has been imported."""
    from huggingface_hub import constants

    previous = {name: getattr(constants, name) for name in _HUB_SETTINGS}
    vars(constants).update(_HUB_SETTINGS)
    try:
        yield
    finally:
        vars(constants).update(previous)


def _verify_checksum(model: HubModel, path: Path) -> Path:
    if get_model_checksum(path) != model.sha256:
        raise TellapartError(
            f"{path} is not {model.title}: its checksum differs. Delete it and download it with `tellapart models`."
        )
    return path


def find_model(model: HubModel, directory: Path | None = None) -> Path | None:
    """Return the path of `model` in `directory` or else in the hub cache, or None. Never uses the network."""
    if directory and (directory / model.filename).is_file():
        return _verify_checksum(model, directory / model.filename)
    from huggingface_hub import constants

    # The cache's documented layout. The hub's own lookup imports its HTTP client, which slows every process's start.
    repository_directory = Path(constants.HF_HUB_CACHE, f"models--{model.repository.replace('/', '--')}")
    cached_path = repository_directory / "snapshots" / model.revision / model.file
    return _verify_checksum(model, cached_path) if cached_path.is_file() else None


def download_model(model: HubModel) -> Path:
    """Download `model` into the hub cache and return its verified path."""
    import huggingface_hub as hub
    from huggingface_hub import constants

    timeout = constants.HF_HUB_ETAG_TIMEOUT if os.environ.get("HF_HUB_ETAG_TIMEOUT") else _CONNECT_TIMEOUT_SECONDS
    try:
        with _override_hub_settings():
            # The download retries for minutes without a network; this single request fails immediately.
            url = hub.hf_hub_url(model.repository, model.file, revision=model.revision)
            hub.get_hf_file_metadata(url, token=False, timeout=timeout)
            # Without force_download, the cache would link a deleted file to its corrupt blob again.
            path = hub.hf_hub_download(
                model.repository, model.file, revision=model.revision, token=False, force_download=True
            )
    except Exception as error:  # the transport's exception types differ between huggingface_hub versions
        status_code = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status_code}" if status_code else str(error).partition("\n")[0] or type(error).__name__
        raise TellapartError(f"{model.title} could not be downloaded ({cause}).") from error
    return _verify_checksum(model, Path(path))


def try_download_campplus() -> Path | None:
    """Return the path of the optional CAM++ model, downloading it if absent. A failure is logged as a warning."""
    try:
        return find_model(CAMPPLUS) or download_model(CAMPPLUS)
    except TellapartError as error:
        _logger.warning("%s Speakers will be linked with the built-in voiceprint.", error)
        return None


def require_model(model: HubModel, directory: Path | None = None) -> Path:
    """Return the path of `model`. It is downloaded only if it is absent and `directory` is None."""
    if path := find_model(model, directory):
        return path
    if directory:
        cause = f"does not contain {model.title} ({model.filename})" if directory.is_dir() else "is not a directory"
        raise TellapartError(f"{directory} {cause}. {_OFFLINE_HINT}")
    try:
        path = download_model(model)
    except TellapartError as error:
        raise TellapartError(f"{error} {_OFFLINE_HINT}") from error
    if model == SEGMENTATION:
        try_download_campplus()
    return path
