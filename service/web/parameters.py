"""Knows which query parameters a route takes."""

from fastapi.dependencies.models import Dependant


def query_parameters(dependant: Dependant) -> list[str]:
    """Return the names of a route's query parameters, with those of its models and its dependencies."""
    own = [
        name
        for parameter in dependant.query_params
        for name in getattr(parameter.field_info.annotation, "model_fields", [parameter.alias])
    ]
    return [*own, *(name for each in dependant.dependencies for name in query_parameters(each))]
