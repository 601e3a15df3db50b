"""All that a method or an engine from outside needs to import."""

from orchestrator.engines.base import EngineFacts, EngineSample, Series, Site
from orchestrator.engines.installable import InstallableEngine, mean, total
from orchestrator.records.method import RateMethod
from orchestrator.records.model import Model
from orchestrator.records.plan import Launch, Setup

__all__ = [
    "EngineFacts",
    "EngineSample",
    "InstallableEngine",
    "Launch",
    "Model",
    "RateMethod",
    "Series",
    "Setup",
    "Site",
    "mean",
    "total",
]
