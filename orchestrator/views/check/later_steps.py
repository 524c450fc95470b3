"""What `check` can tell of the intents that a run adds for later steps and summaries."""

from __future__ import annotations

from collections import Counter

from orchestrator.bulk.next_steps import NextSteps
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.compile.spec import spec_of
from orchestrator.options import Options
from orchestrator.store.restore import Stored
from orchestrator.task.schema import TaskFile
from orchestrator.task.steps import summed_groups
from orchestrator.text.wording import counted
from planner.board import Intent
from workers.documents.decoding import Warn


def foreseen_steps(compiled: CompiledTask, options: Options, state: Stored, warn: Warn) -> list[Intent]:
    """The intents that are sure to come if every row gets done. Those that results decide on are warned of."""
    if not any(entry.each_result_of for entry in compiled.task.file.intents):
        return []
    steps = NextSteps(compiled, spec_of(compiled, options, state.items), state.intents)
    rows = Counter(intent.seed for intent in state.intents if not intent.reused_from)
    for index, step in steps.steps.items():
        is_uncertain = any(steps.steps[n].waits_for_results for n in (index, *step.earlier[:-1]))
        if is_uncertain and (most := rows[step.earlier[-1]]):
            warn(
                f"{compiled.task.where('intents', index)}: results decide how many rows take this step, "
                f"so these figures leave out up to {counted(most, 'intent')}. The task's cap covers them."
            )
    return list(steps.foreseen())


def adds_intents(file: TaskFile) -> bool:
    """Whether a run may add intents that nothing counts beforehand: steps that results choose, or a summary's parts."""
    return any(entry.where for entry in file.intents) or any(summed_groups(file.intents))
