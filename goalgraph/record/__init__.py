"""What is known of a run: the fold over its events, and the log that work reports to."""

from goalgraph.record.codec import decode_event, encode_event
from goalgraph.record.fold import fold, fold_event
from goalgraph.record.log import RunLog, Scope
from goalgraph.record.shapes import (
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
from goalgraph.record.summary import history_json, result_json

__all__ = [
    "Attempt",
    "ModelCall",
    "Question",
    "Replan",
    "Revision",
    "RunLog",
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
