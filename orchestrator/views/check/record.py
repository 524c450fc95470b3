"""A checkup as plain data: what `check --json` prints, and what its text is made from."""

from __future__ import annotations

import json
from dataclasses import asdict

from budgets.amounts import DIMENSIONS, NANO, NOTHING, UNLIMITED_FROM, Amount, Budget
from budgets.ledger import DEFAULT_ROLE
from budgets.policy.deadline import time_reserve
from budgets.prompt import CompiledPrompt
from budgets.rules import where_capped
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.views.check.checkup import Checkup
from orchestrator.views.check.openings import Sample
from workers.models.messages import Json


def record_of(checkup: Checkup) -> Json:
    compiled, sizing, forecast, start = checkup.compiled, checkup.sizing, checkup.forecast, checkup.start
    budgets, pool = compiled.budgets, compiled.task.file.budget.pool
    priced = all(plan.model.price for plan in compiled.plans.values())

    def amount(value: Amount) -> Json:
        tokens, turns, nanousd = (None if part >= UNLIMITED_FROM else part for part in value)
        return {"tokens": tokens, "turns": turns, "usd": nanousd / NANO if priced and nanousd is not None else None}

    def span(ends: tuple[Amount, Amount] | None) -> Json | None:
        return {"low": amount(ends[0]), "high": amount(ends[1])} if ends else None

    def level(name: str, budget: Budget) -> Json:
        return asdict(budget) | {"from": {each: budgets.origins.get(f"{name}.{each}") for each in DIMENSIONS}}

    saved = [intent.saved for intent in checkup.intents if intent.saved]
    deadline, bought = budgets.task.seconds, forecast.intents_bought
    reserve = where_capped(sizing.reserve.at_least(sizing.wrap_up), budgets.task.ceiling().at_most(checkup.pool_left))
    return {
        "plan_digest": compiled.digest,
        "plans": [_plan(compiled, name) | {"first_output_cap": start.output_caps.get(name)} for name in compiled.plans],
        "budget": {
            "task": level("task", budgets.task),
            "intent": level("intent", budgets.intent),
            "roles": {name: asdict(role.budget) for name, role in compiled.roles.items() if name != DEFAULT_ROLE},
            "pool": {"name": pool, "left": amount(checkup.pool_left)} if pool else None,
        },
        "reserve": amount(reserve)
        | {"seconds": (sizing.reserve_seconds or time_reserve(deadline, 0)) if deadline else 0},
        "smallest_budget": amount(sizing.minimum),
        "workers": {
            "at_first": start.workers,
            "wanted": start.wanted,
            "held_back": None if start.next_worker else start.next_worker.as_data(),
        },
        "seeded_intents": len(checkup.intents),
        "skipped_items": checkup.skipped,
        "reused_intents": len(saved),
        "saved": amount(sum(saved, NOTHING)),
        "sample": _sample(checkup.sample) if checkup.sample else None,
        "forecast": {
            "ceiling": amount(forecast.ceiling) | {"seconds": deadline},
            "minimum": amount(forecast.minimum),
            "earlier_runs": forecast.runs,
            "cost": span(forecast.cost),
            "per_intent": span(forecast.per_intent),
            "intents_bought": {"low": bought[0], "high": bought[1]} if bought else None,
        },
        "prices": checkup.prices.as_data(),
        "warnings": checkup.warnings,
        "suggestions": checkup.suggestions,
    }


def _sample(sample: Sample) -> Json:
    about = {"intent": sample.intent.label, "role": sample.intent.role, "tokens": sample.tokens}
    return about | {"system": sample.system, "user": sample.user, "output_schema": sample.schema}


def _plan(compiled: CompiledTask, name: str) -> Json:
    plan, estimator, agent = compiled.plans[name], compiled.estimators[name], compiled.agents.get(name)
    about_model = ("provider", "name", "wire", "context_window", "max_output_tokens")
    tools = [
        {
            "name": tool.spec.name,
            "tokens": estimator(json.dumps([tool.spec.name, tool.spec.description, tool.spec.parameters])),
            "effects": sorted(tool.effects),
            "preconditions": list(tool.preconditions),
        }
        for tool in plan.tools
    ]
    return {
        "name": name,
        "model": {key: getattr(plan.model, key) for key in about_model} | {"priced": plan.model.price is not None},
        "fallbacks": [f"{model.provider}:{model.name}" for model in plan.model.fallbacks],
        "agent": {"name": agent.name, "max_turns": agent.max_turns} if agent else None,
        "tools": tools,
        "response_format": plan.response_format,
        "max_turns": plan.max_turns,
        "stages": [stage.name for stage in plan.stages],
        "effects": sorted(plan.effects),
        "digest": plan.digest,
        "estimator": estimator.name,
        "prompt": _prompt(plan.prompt),
    }


def _prompt(prompt: CompiledPrompt) -> Json:
    why = {note.subject: note.detail for note in prompt.diagnostics if note.kind != "cache"}
    ttls = {mark.region: mark.ttl for mark in prompt.cache_annotations()}
    regions = [
        {
            "layer": region.layer.name.lower(),
            "tokens": region.tokens,
            "contributions": list(region.contributions),
            "cache_seconds": ttls.get(index),
        }
        for index, region in enumerate(prompt.regions)
    ]
    return {
        "tokens": prompt.budget.total_tokens,
        "limit": prompt.budget.limit,
        "regions": regions,
        "degraded": {part.id: why.get(part.id, "") for part in prompt.contributions if part.degraded},
        "dropped": {id: why.get(id, "") for id in prompt.budget.dropped},
        "digest": prompt.digest,
    }
