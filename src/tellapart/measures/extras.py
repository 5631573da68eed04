"""Detect the optional libraries that compute measures."""

import logging
from importlib import import_module

from tellapart.errors import UsageError
from tellapart.measures.records import MEASURES_VERSION, MeasureConfig

logger = logging.getLogger(__name__)


def _get_module_versions(module_name: str, **attributes: str) -> dict[str, str]:
    try:
        module = import_module(module_name)
    except ImportError:
        return {}
    return {name: getattr(module, attribute) for name, attribute in attributes.items()}


def _get_praat_versions() -> dict[str, str]:
    return _get_module_versions("parselmouth", Praat="PRAAT_VERSION", parselmouth="__version__")


def _get_opensmile_versions() -> dict[str, str]:
    return _get_module_versions("opensmile", opensmile="__version__")


def get_versions(config: MeasureConfig) -> dict[str, str]:
    """Return the installed version of each component that computes a measure under `config`."""
    extras = (_get_praat_versions() if config.praat else {}) | (_get_opensmile_versions() if config.egemaps else {})
    return {"measures": str(MEASURES_VERSION)} | extras


def create_config(shortest_pause: float, egemaps: bool, contours: bool | None = None) -> MeasureConfig:
    """Return the config for the installed libraries. Raise `UsageError` if a requested one is missing."""
    config = MeasureConfig(float(shortest_pause), praat=bool(_get_praat_versions()), egemaps=egemaps)
    if egemaps and not _get_opensmile_versions():
        raise UsageError('eGeMAPS needs openSMILE. In the clone, run: pip install ".[egemaps]", or give --no-egemaps.')
    if contours and not config.praat:
        raise UsageError('Contours need Praat. In the clone, run: pip install ".[praat]", or give --no-contours.')
    if not config.praat:
        logger.warning('Only timing is measured. For the voice measures, in the clone, run: pip install ".[praat]"')
    if egemaps:
        logger.warning("eGeMAPS uses openSMILE, whose audEERING Research License allows non-commercial use only.")
    return config
