"""Benchmark orchestrator for LLM serving. docs/architecture.md shows its layers."""
