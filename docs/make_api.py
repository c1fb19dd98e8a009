"""Generates `api.md` from the docstrings of the public names."""

import inspect
import re
from pathlib import Path

import dre_jax as dj

PUBLIC_MODULES = ("models", "data", "diet", "metrics")
PLOT_FUNCTIONS = (
    "maps",
    "overlay",
    "training_curves",
    "insertion_curves",
    "confusion_matrix",
    "feature_importance",
)
DATASET_CONSTRUCTORS = ("from_arrays", "from_source", "from_reader")
HEADER = "# API reference\n\n`import dre_jax as dj`. `python docs/make_api.py` writes this page.\n"


def collect_public_callables() -> dict[str, object]:
    """Returns the documented functions and classes, sorted by qualified name."""
    members = {f"dj.{name}": getattr(dj, name) for name in dj.__all__}
    members |= {f"dj.Dataset.{name}": getattr(dj.Dataset, name) for name in DATASET_CONSTRUCTORS}
    members |= {f"dj.plots.{name}": getattr(dj.plots, name) for name in PLOT_FUNCTIONS}
    for module_name in PUBLIC_MODULES:
        module = getattr(dj, module_name)
        module_only_names = set(module.__all__) - set(dj.__all__)
        members |= {f"dj.{module_name}.{name}": getattr(module, name) for name in module_only_names}
    sorted_names = sorted(members, key=str.lower)
    return {name: members[name] for name in sorted_names if callable(members[name])}


def format_signature(member: object) -> str:
    """Formats a signature without annotations or defaults whose repr is a memory address."""
    if isinstance(member, type) and issubclass(member, Exception):
        return ""
    parameters = inspect.signature(member).parameters.values()
    unannotated = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return re.sub(r"=<[^>]*>", "=...", str(inspect.Signature(unannotated)))


def format_entry(name: str, member: object) -> str:
    docstring = inspect.getdoc(getattr(member, "func", member)) or ""
    body = f"{name}{format_signature(member)}\n\n{docstring}".rstrip()
    return f"## {name}\n\n```text\n{body}\n```\n"


def render_reference() -> str:
    entries = [format_entry(name, member) for name, member in collect_public_callables().items()]
    return "\n".join([HEADER, *entries])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render_reference())
