"""Rendering of the templates in `templates/`. Values are escaped in HTML."""

from importlib.metadata import version

import jinja2

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("tellapart.export"),
    autoescape=jinja2.select_autoescape(["html.jinja"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters["thousands"] = "{:,.0f}".format
_ENVIRONMENT.filters["significant"] = lambda number: (
    f"{number:.0f}" if abs(number) >= 100 else f"{round(number, 4):.3g}"
)


def render_template(name: str, **values: object) -> str:
    """Render the template `<name>.jinja`. Besides `values`, it receives tellapart's `version`."""
    return _ENVIRONMENT.get_template(f"{name}.jinja").render(version=version("tellapart"), **values)
