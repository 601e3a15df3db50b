"""No compression."""

from orchestrator.records.method import Method

METHOD = Method
