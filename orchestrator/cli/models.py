"""`orchestrate models`"""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from budgets.amounts import format_usd, to_nanousd
from orchestrator.cli import output
from orchestrator.cli.output import JsonOption

if TYPE_CHECKING:
    from workers.models.overview import ModelOverview

_COLUMNS = ("provider", "model", "input", "output", "window", "key")


def models_command(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[PROVIDER:NAME]...", help="Default: each provider's usual model.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the providers, their prices, and which keys are set."""
    from orchestrator.resources import resource_folder
    from orchestrator.task.variables import read_env
    from workers.models.overview import describe_models

    overviews = describe_models(names or (), read_env(Path()), resource_folder("config"))
    if as_json:
        output.print_json([asdict(overview) for overview in overviews])
        return
    output.print_table(_COLUMNS, map(_row, overviews), right=("input", "output", "window"))
    output.print_lines("", "Prices are US dollars per million tokens, as listed for a short prompt at this hour.")
    for overview in overviews:
        if names and overview.model and overview.input_usd is None:
            output.print_lines(f"{overview.model} is not in the price list. A dollar cap on it needs `model.price`.")
        if overview.dearer_above:
            output.print_lines(f"{overview.model} costs more above {overview.dearer_above:,} input tokens.")
    if default := next((overview for overview in overviews if overview.is_default), None):
        output.print_lines(f"A task that names no model uses {default.provider}:{default.model}.")


def _row(overview: ModelOverview) -> tuple[str, ...]:
    key = f"{overview.key_env} is {'set' if overview.key_is_set else 'not set'}" if overview.key_env else "none needed"
    prices = ("-" if usd is None else format_usd(to_nanousd(usd)) for usd in (overview.input_usd, overview.output_usd))
    window = f"{overview.context_window:,}" if overview.context_window else "-"
    return overview.provider, overview.model or "-", *prices, window, key
