"""The one error that every floor raises for a mistake that a user can fix."""


class ConfigError(ValueError):
    """Bad input, found before any spend. The message names the place and the fix."""
