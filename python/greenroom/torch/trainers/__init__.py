"""Adaptors that put the steps of other libraries' training loops on the engine."""
