"""Results that a notebook shows as HTML."""

import sys
from collections.abc import Mapping
from typing import Any, TypeVar, cast

D = TypeVar("D", bound=Mapping[str, Any])


class _Displayed(dict[str, Any]):
    """A dict with one more method. Its copies and pickles are plain dicts."""

    kind: str

    def _repr_html_(self) -> str | None:
        from ..report.notebook import document_html

        try:
            return document_html(self.kind, self)
        except KeyError:  # the user has removed keys, so it is shown as any dict is
            return None

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def displayed(kind: str, document: D) -> D:
    """The result of the function that `kind` names, for `report.notebook` to lay out."""
    # YAML writers go by exact type, and would refuse a subclass.
    if yaml := sys.modules.get("yaml"):
        for dumper in (yaml.SafeDumper, yaml.Dumper, *filter(None, [getattr(yaml, "CSafeDumper", None)])):
            dumper.add_representer(_Displayed, dumper.represent_dict)
    if ruamel := sys.modules.get("ruamel.yaml.representer"):
        for representer in (ruamel.SafeRepresenter, ruamel.RoundTripRepresenter):
            representer.add_representer(_Displayed, representer.represent_dict)
    result = _Displayed(document)
    result.kind = kind
    return cast(D, result)
