"""The prompt compiler: contributions go in, and a prompt within its limit comes out, with every decision explained."""

from budgets.prompt.compiled import Admitted, BudgetReport, CacheAnnotation, CompiledPrompt, Diagnostic, Region
from budgets.prompt.compiler import compile_options, compile_prompt
from budgets.prompt.contribution import Cache, Contribution, Layer, Trust
from budgets.prompt.fitting import PromptTooLarge

__all__ = [
    "Admitted",
    "BudgetReport",
    "Cache",
    "CacheAnnotation",
    "CompiledPrompt",
    "Contribution",
    "Diagnostic",
    "Layer",
    "PromptTooLarge",
    "Region",
    "Trust",
    "compile_options",
    "compile_prompt",
]
