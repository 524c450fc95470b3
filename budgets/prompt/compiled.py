"""What the compiler returns."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from typing import Literal

from budgets.prompt.contribution import Cache, Layer, Trust

Strategy = Literal["layered", "flat"]

SEPARATOR = "\n\n"  # between contributions, and so between regions


@dataclass(frozen=True, slots=True)
class Diagnostic:
    kind: Literal["input", "strategy", "source", "gate", "budget", "cache"]  # the stage that decided
    subject: str  # a contribution's id; the strategy's name for `strategy`, and a layer's for `cache`
    detail: str


@dataclass(frozen=True, slots=True)
class Admitted:
    """A contribution as it stands in the prompt: in the layer it ended in, and with its fence if it has one."""

    id: str
    text: str
    tokens: int
    layer: Layer
    trust: Trust
    revision: int | str
    priority: int
    cache: Cache
    pinned: bool
    degraded: bool


@dataclass(frozen=True, slots=True)
class Region:
    layer: Layer
    text: str
    tokens: int
    contributions: tuple[str, ...]  # ids


@dataclass(frozen=True, slots=True)
class CacheAnnotation:
    """The prompt up to the end of `regions[region]` may be cached for `ttl` seconds."""

    region: int
    ttl: int


@dataclass(frozen=True, slots=True)
class BudgetReport:
    limit: int | None
    total_tokens: int  # of the final text, separators and fences included
    admitted: tuple[str, ...]  # in the prompt's order
    dropped: tuple[str, ...]  # in the order given


@dataclass(frozen=True, slots=True)
class CompiledPrompt:
    strategy: Strategy
    regions: tuple[Region, ...]
    contributions: tuple[Admitted, ...]
    budget: BudgetReport
    diagnostics: tuple[Diagnostic, ...]
    _breakpoints: tuple[CacheAnnotation, ...]

    @property
    def text(self) -> str:
        return SEPARATOR.join(region.text for region in self.regions)

    @property
    def digest(self) -> str:
        """SHA-256 of the regions and their cache annotations."""
        regions = [(region.layer.name, region.text) for region in self.regions]
        breakpoints = [(mark.region, mark.ttl) for mark in self._breakpoints]
        return hashlib.sha256(json.dumps([regions, breakpoints]).encode()).hexdigest()

    def cache_annotations(self) -> tuple[CacheAnnotation, ...]:
        return self._breakpoints

    def region_of(self, id: str) -> Region | None:
        """The region that shows this contribution, or None if the prompt does not show it."""
        return next((region for region in self.regions if id in region.contributions), None)
