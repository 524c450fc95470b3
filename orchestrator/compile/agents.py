"""Compiles the roles that an outside agent plays: finds each program, and says what it is started with."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from budgets.errors import ConfigError
from budgets.ledger import DEFAULT_ROLE
from orchestrator.options import Options
from orchestrator.resources import resource_folder
from orchestrator.task.command import at_own_server, load_recipes
from orchestrator.task.load import Task
from orchestrator.task.problems import suggest
from orchestrator.task.schema import RoleSection, TaskFile
from orchestrator.task.variables import read_env_file
from workers.documents.decoding import Warn
from workers.gateway.console import Stdin
from workers.gateway.installation import installed_paths
from workers.gateway.program import LOOPBACK, PLACEHOLDERS, PYTHON, SANDBOX_HOME, Program
from workers.gateway.routes import PROTOCOL_NAMES, speaks
from workers.gateway.settings import BUILT_IN, AgentSettings
from workers.models.base import Model, Wire
from workers.models.connect import model_secrets
from workers.models.presets import load_presets
from workers.models.resolve import resolve_model
from workers.models.settings import ModelSettings
from workers.runtime.redaction import redact
from workers.tools.base import Effect
from workers.tools.processes import minimal_environment
from workers.tools.sandbox import SYSTEM_PATH, mounts
from workers.tools.scope import ToolScope
from workers.tools.settings import ShellSettings
from workers.tools.shell import check_sandbox

AGENT_EFFECTS = frozenset({Effect.READ, Effect.WRITE, Effect.SHELL})
_SHORTEST_KEY = 16  # a placeholder could be guessed by another user of the machine
_OF_THE_PROVIDER = ("base_url", "api_key_env", "headers", "parameters", "timeout", "patience")
_GATEWAY_VARIABLES = {
    "OPENAI_BASE_URL": "${gateway}/v1",
    "OPENAI_API_BASE": "${gateway}/v1",  # the older name, which LiteLLM and LangChain read first
    "OPENAI_API_KEY": "${token}",
    "ANTHROPIC_BASE_URL": "${gateway}",
    "ANTHROPIC_API_KEY": "${token}",
}
# Beside the providers' usual keys, these could let an agent spend behind the gateway's back, or rewrite the bill.
_WITHHELD = re.compile(
    r"(\w+_)?(OPENAI|ANTHROPIC)_(\w+_)?(URL|BASE|HOST|ENDPOINT|RESOURCE|PROXY|TYPE|HEADERS|KEY|TOKEN|SOCKET)"
    r"|CLAUDE_CODE_(USE_\w+|OAUTH_\w+)|(USE_)?LITELLM_PROXY\w*|AZURE_API_(BASE|KEY)|AWS_BEARER_TOKEN_BEDROCK"
    r"|(\w+_)?(CODEX|CLAUDE|GOOGLE|GOOGLE_GENERATIVE_AI|GEMINI|OPENROUTER|DEEPSEEK|XAI|GROQ|MISTRAL|COHERE|CO|CEREBRAS"
    r"|TOGETHER|FIREWORKS|PERPLEXITY|DEEPINFRA|SAMBANOVA|DASHSCOPE|MOONSHOT|MINIMAX|ZAI|LLM)(_?AI)?_API_KEY"
    r"|ORCHESTRATE_DATABASE_URL",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class AgentRole:
    """A role whose worker is an outside program."""

    name: str  # of the program
    program: Program | None  # None where the intents run on other machines
    max_turns: int | None  # only if the task file sets them
    max_output_tokens: int | None
    allowed: list[str]  # fields and types that the gateway does not know
    model_settings: ModelSettings | None  # None if the task names no model
    task: Task = field(repr=False)

    def other_model(self, own: Model, wire: Wire, name: str, any_vendor: bool) -> Model:
        """A model that the agent has named, at a provider of the role's.

        Under `any_vendor`, or with no model in the task, the other protocol goes to its vendor's key and address.
        """
        config, settings = resource_folder("config"), self.model_settings
        chain = zip(own.chain, (settings, *settings.fallback) if settings else (None,), strict=False)
        if found := next(((model, given) for model, given in chain if speaks(model, wire)), None):
            kept = found[1].model_dump(exclude_unset=True) if found[1] else {}
            multiplier = kept.get("price", {}).get("multiplier")
            chosen = {key: kept[key] for key in _OF_THE_PROVIDER if key in kept} | {"provider": found[0].provider}
            chosen |= {"price": {"multiplier": multiplier}} if multiplier else {}
        elif any_vendor or settings is None:
            vendor = "anthropic" if wire == "anthropic" else "openai"
            chosen = at_own_server(vendor, self.task.env) or {"provider": vendor}
        else:
            raise _not_spoken(self.name, wire, own)
        try:
            named = ModelSettings.model_validate(chosen | {"name": name, "tools": False})
        except ValueError:
            raise ConfigError("the request names no usable model.") from None
        return resolve_model(named, env=self.task.env, config=config, folder=self.task.folder)


def agent_settings(file: TaskFile) -> dict[str, tuple[AgentSettings, tuple[str, ...]]]:
    """Each role that has an agent, with the keys that give it. A role that lists tools is a built-in worker."""
    inherited = file.workers.agent, ("workers", "agent")
    chosen: dict[str, tuple[AgentSettings | None, tuple[str, ...]]] = {DEFAULT_ROLE: inherited}
    for name, role in file.roles.items():
        if role.agent or role.tools is None:
            chosen[name] = (role.agent, ("roles", name, "agent")) if role.agent else inherited
    return {name: (agent, keys) for name, (agent, keys) in chosen.items() if agent and agent.recipe != BUILT_IN}


def compile_agents(
    task: Task, models: Mapping[str, Model], scope: ToolScope, options: Options, notify: Warn
) -> dict[str, AgentRole]:
    """Blocks. Raises ConfigError for an agent that could not be started."""
    file, roles, runs_here = task.file, {}, not options.temporal
    is_attended = bool(options.console and options.console.stdin is not Stdin.PROMPT)
    for name, (settings, keys) in agent_settings(file).items():
        section = file.roles.get(name, RoleSection())
        try:
            _check_effects(file, scope)
            recipe = _recipe(settings, models[name], is_attended, scope)
            program = _program(settings, recipe, models[name], scope, _model_keys(models, scope)) if runs_here else None
        except ConfigError as error:
            raise ConfigError(f"{task.where(*keys)}: {str(error).replace('shell.', '')}") from None
        if settings.recipe and scope.sandbox == "none" and not is_attended:
            notify(f"With no sandbox, {settings.recipe} runs any command with all of your access, and asks nobody.")
        model = section.model or file.workers.model or file.model
        workers_turns = file.workers.max_turns if "max_turns" in file.workers.model_fields_set else None
        roles[name] = AgentRole(
            name=settings.recipe or os.path.basename(settings.command[0]),
            program=program,
            max_turns=section.max_turns or workers_turns,
            max_output_tokens=models[name].max_output_tokens if model and model.max_output_tokens else None,
            allowed=settings.allow,
            model_settings=model,
            task=task,
        )
    return roles


def _check_effects(file: TaskFile, scope: ToolScope) -> None:
    needed = AGENT_EFFECTS | ({Effect.NETWORK} if scope.sandbox == "none" else set())
    if file.effects is not None and (lacking := needed - set(file.effects)):
        raise ConfigError(f"an outside agent needs the effects {', '.join(sorted(lacking))}. Grant them in `effects`.")


def _recipe(settings: AgentSettings, model: Model, is_attended: bool, scope: ToolScope) -> dict[str, Any]:
    """The recipe, with its parts for the model's protocol put in. A plain command is a recipe too."""
    if settings.recipe is None:
        return {"command": [*settings.command, *settings.args], "env": {}}
    recipes = load_recipes()
    if (recipe := recipes.get(settings.recipe)) is None:
        hint = suggest(settings.recipe, list(recipes), "recipes")
        raise ConfigError(f"there is no recipe {settings.recipe!r}. {hint} For another program, give its `command`.")
    protocols = recipe["protocols"]
    wire = model.wire if model.wire in protocols else next((wire for wire in protocols if speaks(model, wire)), None)
    if wire is None:
        raise _not_spoken(settings.recipe, next(iter(protocols)), model)
    parts = [recipe.get("attended" if is_attended else "unattended", {}), recipe, protocols[wire]]
    parts += [] if scope.repository else [recipe.get("outside_git", {})]
    command = [recipe["program"], *(word for part in parts for word in part.get("args", ())), *settings.args]
    return {**recipe, "command": command, "env": {k: v for part in parts for k, v in part.get("env", {}).items()}}


def _not_spoken(agent: str, wire: Wire, model: Model) -> ConfigError:
    return ConfigError(
        f"{agent} speaks {PROTOCOL_NAMES[wire]}, and the provider {model.provider} does not. "
        "The gateway translates nothing, so name a model of a provider that does."
    )


def _program(
    settings: AgentSettings, recipe: Mapping[str, Any], model: Model, scope: ToolScope, real_keys: set[str]
) -> Program:
    scope = _with_mounts(scope, settings.mounts)
    first, *arguments = recipe["command"]
    folders = [str(path if path.name == "bin" else path / "bin") for path in mounts(scope)]
    folders = [*filter(os.path.isdir, folders), *(scope.toolchains.path if scope.sandbox == "bubblewrap" else ())]
    search_path = os.pathsep.join([*folders, scope.env.get("PATH", os.defpath)])
    in_workspace = scope.workspace / os.path.expanduser(first)
    found = shutil.which(in_workspace if os.sep in first else first, path=search_path)
    if found is None:
        raise ConfigError(_why_not_started(first, in_workspace, recipe.get("install")))
    executable = Path(os.path.abspath(found))
    env = _inherited(real_keys) if settings.inherit_env else minimal_environment(scope.env)
    env["PATH"] = search_path
    if scope.sandbox == "bubblewrap":
        check_sandbox(scope)
        # What the workspace's virtualenv needs is shown already, and its links are not to be trusted for more.
        in_venv = any(executable.is_relative_to(venv) for venv in scope.toolchains.in_workspace)
        needed = [*(() if in_venv else installed_paths(executable, search_path)), *installed_paths(PYTHON, search_path)]
        outside = [str(path) for path in dict.fromkeys(needed) if not path.is_relative_to(scope.workspace)]
        scope = _with_mounts(scope, [*settings.mounts, *outside])
        env |= scope.toolchains.variables(network=False)
        env |= {"HOME": SANDBOX_HOME, "TMPDIR": "/tmp", "PATH": os.pathsep.join([search_path, SYSTEM_PATH])}
    kept = replace(scope, env={**scope.env, **{name: f"${{{name}}}" for name in PLACEHOLDERS}})
    own = {name: kept.expand(value, f"env.{name}") for name, value in settings.env.items()}
    env |= _without_proxy(env) | _GATEWAY_VARIABLES | recipe["env"] | own
    if any(redact(text, real_keys) != text for text in (*arguments, *own.values())):
        raise ConfigError(
            "this would hand the agent a model's real key. It gets the gateway's token in OPENAI_API_KEY."
        )
    name = settings.recipe or executable.name
    keys = [] if scope.sandbox == "bubblewrap" else _keys_in_reach(scope)
    return Program(name, [str(executable), *arguments], env, scope, model.name, recipe.get("result", "stdout"), keys)


def _keys_in_reach(scope: ToolScope) -> list[str]:
    """aider, and any script that calls `load_dotenv(override=True)`, sends the gateway these in place of its token."""
    keys = []
    for folder in dict.fromkeys(
        (scope.workspace, scope.folder, *(up for up in scope.workspace.parents if (up / ".git").exists()))
    ):
        with suppress(ConfigError):
            found = read_env_file(folder)
            keys += [found.get(name, "").strip() for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")]
    return [key for key in keys if len(key) >= _SHORTEST_KEY]


def _why_not_started(program: str, in_workspace: Path, install: str | None) -> str:
    if install:
        advice = f"Install it with `{install}`."
    elif os.path.isfile(in_workspace) and os.access(in_workspace, os.X_OK):
        advice = f"For the one in the workspace, write ./{program}."
    elif os.path.isfile(in_workspace):
        return f"{program} is not executable. Put its interpreter first, such as `python {program}`, or use chmod +x."
    elif " " in program:
        advice = "Give the program and each of its arguments separately, not as one quoted text."
    else:
        advice = f"There is no file {in_workspace}." if os.sep in program else "Check its name and PATH."
    return f"the program {program} was not found. {advice}"


def _with_mounts(scope: ToolScope, paths: list[str]) -> ToolScope:
    """The shell's network, variables and mounts are not the agent's."""
    return replace(scope, shell=ShellSettings(mounts=paths, tmp_size=scope.shell.tmp_size))


def _model_keys(models: Mapping[str, Model], scope: ToolScope) -> set[str]:
    """Of the secrets that are never stored, those that buy a model's work. The others are for the agent's tools."""
    named = {scope.env[name].strip() for name in _withheld(scope.env)}
    return model_secrets(models.values(), scope.env) | (named & set(scope.secrets))


def _withheld(env: Mapping[str, str]) -> set[str]:
    keys = {preset.key_env for preset in load_presets(resource_folder("config")).providers.values()}
    return {name for name in env if name in keys or _WITHHELD.fullmatch(name)}


def _inherited(real_keys: set[str]) -> dict[str, str]:
    withheld = _withheld(os.environ)
    return {
        name: value for name, value in os.environ.items() if name not in withheld and redact(value, real_keys) == value
    }


def _without_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """Requests to the gateway must not be sent to the user's proxy."""
    exempt = ",".join(filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), LOOPBACK]))
    return {"no_proxy": exempt, "NO_PROXY": exempt} if any(name.lower().endswith("_proxy") for name in env) else {}
