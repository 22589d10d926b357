"""A reply's message in the one form that the journal and the agents rely on."""

from __future__ import annotations

import json
from typing import Any

from goalgraph.hashing import digest
from goalgraph.models.protocol import Message
from goalgraph.record.log import Scope


def tidy_message(message: Message, scope: Scope, key: str) -> Message:
    """Each tool call gets a name, its arguments as text, and an id that is unique in the attempt.

    All other fields stay, as the provider may insist on getting them back.
    """
    given = {name: value for name, value in message.items() if value is not None}
    tidy: Message = {"content": None, **given, "role": "assistant"}
    calls = [call for call in tidy.pop("tool_calls", None) or () if isinstance(call, dict)]
    if not calls:
        return {**tidy, "content": tidy["content"] or ""}
    taken = {
        call["id"]
        for earlier in scope.past.model_calls.values()
        if earlier.replied
        for call in earlier.replied.message.get("tool_calls", ())
    }
    tidy["tool_calls"] = []
    for number, call in enumerate(calls):
        call_id = str(call.get("id") or "").strip()
        if not call_id or call_id in taken:
            # Nine letters and digits, because Mistral accepts no other form.
            call_id = digest(ascii((scope.step, scope.attempt, key, number)), 9)
        taken.add(call_id)
        tidy["tool_calls"].append(_tidy_call(call, call_id))
    return tidy


def _tidy_call(call: dict[str, Any], call_id: str) -> dict[str, Any]:
    function = call["function"] if isinstance(call.get("function"), dict) else {}
    arguments = function.get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    own = {name: value for name, value in call.items() if value is not None and name != "index"}
    function = {
        **function,
        "name": str(function.get("name") or "").strip(),
        "arguments": text.strip() or "{}",
    }
    return {**own, "id": call_id, "type": "function", "function": function}
