"""What every template can use. Every value is escaped, so users' text stays text."""

from collections.abc import Callable, Mapping
from urllib.parse import urlencode

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from schemas.filters import each_of
from schemas.responses import Missing
from schemas.times import parse_span
from service.rendering import assets, gaps, headlines, revenue, splits, uncounted, verdicts, words
from service.rendering.charts import comparisons, counts, impact, live, network, player_value, record
from service.rendering.charts import revenue as revenue_charts
from service.rendering.charts import splits as split_charts


def address(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


_templates = Environment(
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False, "ensure_ascii": False}
_templates.tests["missing"] = lambda part: isinstance(part, Missing)
_templates.tests["recent"] = words.is_recent
_templates.filters |= {
    each.__name__: each
    for each in (
        *(words.count, words.counted, words.amount, words.percent, words.chance, words.times, words.money),
        each_of,
        *(words.date, words.day, words.moment, words.until, words.before, words.span, words.scope),
        *(words.population, words.prose, words.in_currency),
    )
}
_templates.filters["microseconds"] = parse_span
_templates.globals |= {
    "address": address,
    "asset": assets.asset,
    "charts": {
        "splits": split_charts,
        "comparisons": comparisons,
        "counts": counts,
        "impact": impact,
        "live": live,
        "network": network,
        "player_value": player_value,
        "record": record,
        "revenue": revenue_charts,
    },
    "gaps": gaps,
    "headlines": headlines,
    "revenue_notes": revenue,
    "splits": splits,
    "uncounted_notes": uncounted,
    "verdicts": verdicts,
    "REGRESSORS": words.REGRESSORS,
    "DIRECTIONS": words.DIRECTIONS,
}


def templates_of(
    package: str, filters: Mapping[str, Callable[..., object]] | None = None, **shared: object
) -> Environment:
    """Return the templates in that package, which may import those here.

    Each sees `shared`, and these further filters.
    """
    templates = _templates.overlay(loader=ChoiceLoader([PackageLoader(package), PackageLoader("service.rendering")]))
    templates.globals = _templates.globals | shared
    templates.filters = {**_templates.filters, **(filters or {})}
    return templates
