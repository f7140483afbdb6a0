"""The call cache, which lets a call reuse the outputs of an identical earlier call."""
