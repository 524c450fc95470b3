"""The `waiting` and `fallback` events, and the words for an endpoint's trouble."""

from __future__ import annotations

import trio

from workers.metering.model_session import ModelSession
from workers.metering.task_context import TaskContext
from workers.metering.throttle import WaitState
from workers.models.base import ModelError


def announce_wait(context: TaskContext, session: ModelSession, deadline: float) -> None:
    """Say what is being waited for, once for each try however many wait."""
    throttle, now = session.throttle, trio.current_time()
    if throttle.error is None or throttle.probing or throttle.next_try_at <= max(now, throttle.announced_try):
        return
    throttle.announced_try = throttle.next_try_at
    seconds, patience = throttle.next_try_at - now, deadline - now
    message = (
        f"Waiting for {session.model.name}: {_sentence(throttle.error)} "
        f"The next try is in {_duration(seconds)}, and patience ends in {_duration(patience)}."
    )
    _emit_waiting(context, session, "down" if throttle.outage else "throttled", message, seconds, patience)


def announce_failure(context: TaskContext, session: ModelSession, error: ModelError) -> None:
    """Say that requests are being slowed, or that a fallback is of no use."""
    throttle, name = session.throttle, session.model.name
    if error.kind == "fatal" and len(session.chain) > 1:
        context.emit("warning", message=context.redact(f"{name} cannot be used: {_sentence(error)}"))
    elif error.cause == "throttled" and throttle.announced == "over" and throttle.pace.learned_rate:
        _emit_slowed(context, session)


def announce_recovery(context: TaskContext, session: ModelSession) -> None:
    """After a reply, take back whatever is no longer true of the last `waiting` event."""
    throttle = session.throttle
    if throttle.announced == "over" or not throttle.available:
        return
    if throttle.announced == "down" or not throttle.pace.learned_rate:
        _emit_waiting(context, session, "over", f"{session.model.name} is answering again.")
    elif throttle.announced_try > 0:
        _emit_slowed(context, session)
    throttle.announced_try = 0


def announce_fallback(context: TaskContext, session: ModelSession, role: str) -> None:
    """Say that another model of the chain now serves the role."""
    first = session.chain[0]
    previous, first.announced = first.announced, session
    back, name = session.rank < previous.rank, session.model.name
    if back:
        message = f"{name} is back, and takes over from {previous.model.name}."
    else:
        message = f"{name} takes over from {previous.model.name}: {_sentence(previous.throttle.error)}"
    context.emit(
        "fallback",
        role=role,
        provider=session.model.provider,
        model=name,
        previous=previous.model.name,
        back=back,
        message=context.redact(message),
    )
    if previous.throttle.announced != "over" and not back:
        _emit_waiting(context, previous, "over", f"{previous.model.name} is no longer waited for.")


def announce_stand_in(context: TaskContext, session: ModelSession, other: ModelSession) -> None:
    """Say, once, that a fallback is taking single requests."""
    if not session.throttle.has_stand_in:
        session.throttle.has_stand_in = True
        message = f"{session.model.name} keeps refusing some requests, and {other.model.name} is given those."
        context.emit("warning", message=message)


def why_given_up(session: ModelSession, was_patient: bool) -> str:
    throttle, now = session.throttle, trio.current_time()
    if throttle.stated_until > now:
        why = f"It asks for a wait of {_duration(throttle.stated_until - now)}, which is past the model's `patience`."
    elif was_patient:
        why = f"It has been failing for {_duration(now - (throttle.failing_since or now))}."
    else:
        why = "It has not answered once, so it was given up early."
    return f"{_sentence(throttle.error)} {why}"


def _emit_slowed(context: TaskContext, session: ModelSession) -> None:
    _emit_waiting(context, session, "throttled", f"{session.model.name} is limiting the rate, so requests take turns.")


def _emit_waiting(
    context: TaskContext,
    session: ModelSession,
    state: WaitState,
    message: str,
    seconds: float | None = None,
    patience: float | None = None,
) -> None:
    session.throttle.announced, model = state, session.model
    details = {"state": state, "message": context.redact(message), "seconds": seconds, "patience": patience}
    context.emit("waiting", provider=model.provider, model=model.name, **details)


def _sentence(error: ModelError | None) -> str:
    return f"{str(error).rstrip('.')}."


def _duration(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
