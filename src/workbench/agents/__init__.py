"""Agent systems: agents that share a scope, and the workflows that run them."""

from workbench.agents.conditions import Condition
from workbench.agents.decisions import decision_agent
from workbench.agents.definition import Agent, AgentResult
from workbench.agents.functions import agent
from workbench.agents.human_input import human
from workbench.agents.monitor import AgentRun, Monitor
from workbench.agents.recovery import AgentFailure, Recovery
from workbench.agents.scope import Key, Scope
from workbench.agents.supervisor_agent import supervisor
from workbench.agents.workflows import conditional, loop, map_over, parallel, sequence
from workbench.models.decisions import (
    Answer,
    DecisionModel,
    DecisionRequest,
    DecisionResponse,
    Question,
)
from workbench.services.decisions import (
    Choice,
    DecisionResult,
    Scale,
    YesNoAnswer,
    decide,
    decision_service,
)
from workbench.services.decisions.uses import DecisionRouter, decision_guardrail

__all__ = [
    "Agent",
    "AgentFailure",
    "AgentResult",
    "AgentRun",
    "Answer",
    "Choice",
    "Condition",
    "DecisionModel",
    "DecisionRequest",
    "DecisionResponse",
    "DecisionResult",
    "DecisionRouter",
    "Key",
    "Monitor",
    "Question",
    "Recovery",
    "Scale",
    "Scope",
    "YesNoAnswer",
    "agent",
    "conditional",
    "decide",
    "decision_agent",
    "decision_guardrail",
    "decision_service",
    "human",
    "loop",
    "map_over",
    "parallel",
    "sequence",
    "supervisor",
]
