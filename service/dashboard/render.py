"""Fills the dashboard's templates."""

from markupsafe import Markup

from service.rendering import words
from service.rendering.environment import templates_of
from service.reports.findings import findings_by_topic


def _prose(message: str) -> Markup:
    """Render a message as HTML.

    A service may have no game.toml, so advice to edit that file links to a copy of the definition in use.
    """
    link = Markup('<a href="/v1/definition" download title="Download the definition in use">game.toml</a>')
    return words.prose(message).replace("game.toml", link)


_templates = templates_of("service.dashboard", {"prose": _prose}, findings=findings_by_topic)


def render(template: str, **values: object) -> str:
    return _templates.get_template(f"{template}.html").render(values)
