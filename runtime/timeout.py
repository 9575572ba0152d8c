"""How long native code may run before it is stopped, for callers that have no settings at hand."""

DEFAULT_SECONDS = 900

# `npujit.settings.update` keeps this equal to the user's setting. Zero means no limit.
seconds = DEFAULT_SECONDS
