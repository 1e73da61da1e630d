"""Write what follows from the declared settings and dependencies.

That is the settings' reference page, the Flower app's keys in pyproject.toml, and the requirements of a lean site.
"""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hedgerow.settings import Launch, Settings, all_keys, method_named
from hedgerow.settings.common import Keys
from hedgerow.settings.methods import BUILT_IN

ROOT = Path(__file__).resolve().parents[1]
_APP_KEYS = "[tool.flwr.app.config]\n"
_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "below"}
_TYPES = {
    "integer": "whole number",
    "number": "number",
    "string": "text",
    "boolean": "`true`, `false`",
    "array": "list",
}
_INTRODUCTION = """# Settings

<!-- Written by `make generated` from hedgerow/settings. -->

A *setting* changes how a run works, and this page lists them all. This run raises the floor from 3 rows to 5:

```console
$ hedgerow train north.csv south.csv --target died --set min-category-count=5 --out run
```

A setting has the same name wherever it is given:

| Where | How |
|---|---|
| `hedgerow train` and `check` | `--set min-category-count=5`, or the option of the same name if there is one |
| An estimator | `RVFLClassifier(min_category_count=5)` |
| `flwr run` | `--run-config "min-category-count=5"` |

For a list, repeat the option, or give JSON: `--set 'ignore=["name", "ward"]'`. A setting with no default is off, or
follows from the table. `settings.json` in the run folder records a run's settings.
"""


def generated() -> dict[Path, str]:
    """Each generated file's right content."""
    project = ROOT / "pyproject.toml"
    before, _, _ = project.read_text(encoding="utf-8").partition(_APP_KEYS)
    return {
        ROOT / "docs" / "settings.md": _reference(),
        ROOT / "requirements-site.txt": _lean_requirements(tomllib.loads(before)["project"]["dependencies"]),
        project: before + _APP_KEYS + "".join(f'{key} = ""\n' for key in all_keys(BUILT_IN)),
    }


def _lean_requirements(dependencies: list[str]) -> str:
    kept = [each.replace("flwr[simulation]", "flwr") for each in dependencies if not each.startswith("torch")]
    opening = "# Written by `make generated`: Hedgerow's dependencies without PyTorch and Ray. See docs/site.md."
    return "\n".join([opening, "--constraint requirements.lock", *kept, ""])


def _reference() -> str:
    sections = [_INTRODUCTION, f"## Every method\n\n{_table(Settings)}"]
    for method in BUILT_IN:
        declared = method_named(method).settings
        paper = ", ".join(f"`{key.replace('_', '-')}={_spell(value)}`" for key, value in declared.paper.items())
        preset = f"\n`preset=paper` sets {paper}, and may change what an unset key comes to.\n" if paper else ""
        sections.append(f"## `{method}`\n\n{_table(declared, Settings.model_fields)}{preset}")
    return "\n".join([*sections, f"## Launching\n\n{Launch.__doc__}\n\n{_table(Launch)}"])


def _table(declared: type[Keys], inherited: Collection[str] = ()) -> str:
    lines = ["| Key | Values | Default | Meaning |", "|---|---|---|---|"]
    for key, field in declared.model_json_schema()["properties"].items():
        if key.replace("-", "_") not in inherited:
            default = "" if field["default"] in (None, []) else f"`{_spell(field['default'])}`"
            lines.append(f"| `{key}` | {_values(field)} | {default} | {field['description']} |")
    return "\n".join(lines) + "\n"


def _values(field: dict[str, Any]) -> str:
    if "anyOf" in field:
        return " or ".join(_values(choice) for choice in field["anyOf"] if choice.get("type") != "null")
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    bounds = [f"{word} {field[bound]:,.12g}" for bound, word in _BOUNDS.items() if bound in field]
    return " ".join([_TYPES[field["type"]], ", ".join(bounds)]).strip()


def _spell(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content, encoding="utf-8")
