"""The text that an outside agent is given."""

from __future__ import annotations

from collections.abc import Sequence

from budgets.prompt import Contribution, Layer, Trust
from workers.agent.agent import Agent, schema_rule
from workers.agent.attachments import characters_within, read_attachments
from workers.agent.opening import UNKNOWN_WINDOW, check_parts
from workers.runtime.assignment import Assignment

FILE_BYTES_A_TOKEN = 1.5  # of the window: about a third of it, since the agent has a long prompt of its own


async def agent_prompt(agent: Agent, assignment: Assignment, earlier_results: Sequence[str]) -> str:
    """Its intent, what that depends on and its files, and then the role's instructions and context."""
    turn = await agent.open_turn(assignment.description, assignment.intent_id)
    parts = [Contribution("intent", assignment.description, layer=Layer.TASK, pinned=True)]
    parts += check_parts(agent.context.texts, assignment.check)
    if assignment.output_schema:
        rule = schema_rule(agent.context.texts, assignment.output_schema)
        parts.append(Contribution("output_schema", rule, layer=Layer.TASK))
    background = list(assignment.background)
    if earlier_results:
        background.append(("earlier results", "\n".join([agent.context.texts["continuing"], *earlier_results])))
    parts += [Contribution(id, text, layer=Layer.DATA, trust=Trust.MODEL) for id, text in background]
    files = await read_attachments(agent.tool_scope, assignment.files)
    characters = characters_within(files, int((agent.session.window or UNKNOWN_WINDOW) * FILE_BYTES_A_TOKEN))
    parts += [file.shown(characters, can_recall=False) for file in files]
    prompt = (await agent.compiler_for(turn))(parts, None)
    agent.store_receipt(prompt, assignment.conversation, assignment.intent_id)
    return "\n\n".join(filter(None, [prompt.text, *(region.text for region in turn.system)]))
