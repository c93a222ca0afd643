"""Fills in the templates. Every value is made inert and escaped on its way into a page."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gateway.console import wording
from gateway.console.assets import EDITION
from lifecycle.names import dotted
from lifecycle.text import effect_words, words

HOME = "/icebin/"


def _shown(value: Any) -> Any:
    if isinstance(value, Markup):
        return value
    return "" if value is None else words.inert(str(value))


_TEMPLATES = Environment(
    loader=PackageLoader("gateway.console"),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["edition"] = EDITION
_TEMPLATES.filters |= {
    "dotted": dotted,
    "exact": words.exact,
    "plural": words.plural,
    "relative": words.relative,
    "size": words.size,
    "number": "{:,}".format,
    "name": wording.name_of,
    "standing": wording.standing,
    "time_left": wording.time_left,
    "action": wording.action,
    "term": wording.term,
    "subject": words.subject,
    "particulars": wording.particulars,
    "advice": wording.advice,
    "at_once": effect_words.at_once,
    "unprotected": effect_words.unprotected,
    "not_shown": effect_words.not_shown,
}


def render(template: str, values: dict[str, Any]) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)
