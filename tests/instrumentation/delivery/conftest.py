from support.applications import applications, gate, processor  # noqa: F401
