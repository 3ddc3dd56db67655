"""Decision models: they answer named questions about one input, with probabilities."""

from workbench.core.decisions import Answer, Question
from workbench.models.decisions.calls import as_decision_model, call_decision
from workbench.models.decisions.protocol import DecisionModel, DecisionRequest, DecisionResponse

__all__ = [
    "Answer",
    "DecisionModel",
    "DecisionRequest",
    "DecisionResponse",
    "Question",
    "as_decision_model",
    "call_decision",
]
