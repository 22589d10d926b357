"""What is known of a run: the fold over its events, and the scope through which work emits them."""

from goalgraph.record.codec import decode_event, encode_event
from goalgraph.record.fold import fold, fold_event
from goalgraph.record.scope import Recorder, Scope
from goalgraph.record.summary import history_json, result_json
from goalgraph.record.types import (
    Attempt,
    ModelCall,
    Question,
    Replan,
    Revision,
    RunRecord,
    StepRecord,
    ToolCall,
    Usage,
)

__all__ = [
    "Attempt",
    "ModelCall",
    "Question",
    "Recorder",
    "Replan",
    "Revision",
    "RunRecord",
    "Scope",
    "StepRecord",
    "ToolCall",
    "Usage",
    "decode_event",
    "encode_event",
    "fold",
    "fold_event",
    "history_json",
    "result_json",
]
