"""The model that needs no key: llama.cpp, run on this machine. Nothing heavy is imported until it is used."""

from workers.models.local.description import describe
from workers.models.local.server import serve
from workers.models.local.weights import gguf_path

__all__ = ["describe", "gguf_path", "serve"]
