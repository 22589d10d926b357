"""Checks that an answer cites only passages and files that the run has seen."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath
from typing import Any

from goalgraph.agent.audience import sole_source
from goalgraph.errors import did_you_mean
from goalgraph.memory.briefs import FOLLOW_UP_TOPIC
from goalgraph.memory.documents.readers import DOCUMENT_SUFFIXES
from goalgraph.record.types import RunRecord

SEARCH_TOOL = "search_documents"
NOT_FOUND = "Not in the documents"

_SQUARE = re.compile(r"\[([^\[\]\n]{1,2000})\](?!\(https?:)")
# A round bracket right after a word is a call in code, as in open("notes.txt").
_OTHER_BRACKETS = re.compile(r"(?:(?<![A-Za-z_])\(|[（【])([^()（）【】\n]{1,2000})[)）】]")
_BARE = re.compile(r"(?<![\w./:@-])[\w./-]+\.\w+:p?\d+\b")
_LABEL = re.compile(r"^(?:sources?|see|cf\.)\s*:?\s+", re.IGNORECASE)
_CITATION = re.compile(r"(?P<file>.+?)(?::\s?(?P<place>p?\d+)(?:[-–]p?\d+)?)?")
_SPELT_PLACE = re.compile(r"(?<=\w)[,:]? (?:(pp?\.?|pages?|slides?)|lines?) ?(?=\d)", re.IGNORECASE)
_MAX_LISTED = 20


def check_citations(record: RunRecord, answer: Any, files: Collection[str]) -> list[str]:
    """What is wrong with the answer's citations. `files` are the indexed ones."""
    passages = _retrieved(record)
    # A template or a schema may leave no room for citations, so only a model's prose must have them.
    written = record.answer_template is None and "synthesizer" in record.usage_by_role
    must_cite = (
        (written or _is_by_planned_agent(record))
        and isinstance(answer, str)
        and not record.goal.get("output_schema")
    )
    if must_cite and not any(_citations(answer, files)):
        return _uncited(answer, passages)
    return _unsupported(record, answer, files, passages)


def _is_by_planned_agent(record: RunRecord) -> bool:
    """Whether the planner has left the answer to a sub-agent, which then stands in for the synthesizer."""
    step = record.steps.get(sole_source(record.answer_template) or "")
    return step is not None and step.usage.model_calls > 0 and not record.goal.get("plan")


def _retrieved(record: RunRecord) -> dict[str, str]:
    """The text of every passage that a search returned, by its source."""
    results = [step.output for step in record.steps.values() if step.reused]
    results += [value for tool, _, value in _successful_calls(record) if tool == SEARCH_TOOL]
    passages: dict[str, str] = {}
    for passage in _passages(results):
        passages[passage["source"]] = passages.get(passage["source"], "") + passage["text"]
    return passages


def _unsupported(
    record: RunRecord, answer: Any, files: Collection[str], passages: dict[str, str]
) -> list[str]:
    """A fault for each citation of something that the run did not retrieve, open or inherit."""
    seen_files = {source.rpartition(":")[0] for source in passages}
    # What earlier runs cited, and what the documents themselves put in brackets, may be repeated.
    quotable = [*passages.values(), *_strings([step.output for step in record.steps.values() if step.reused])]
    quotable += _strings([note.data for note in record.notes if note.topic == FOLLOW_UP_TOPIC])
    opened = {
        path for tool, args, _ in _successful_calls(record) if tool != SEARCH_TOOL for path in _strings(args)
    }
    opened |= record.files.by_path.keys()
    names = {*files, *seen_files}
    repeated = {cited for cited, _, _ in _citations(quotable, names)}
    found = []
    for cited, file, place in dict.fromkeys(_citations(answer, names)):
        known = f"{file}:{place}" in passages if place else file in seen_files
        # A file that a passage names may be mentioned, as in "the settings (config.json)".
        is_mention = not place and file not in names and any(file in text for text in quotable)
        is_mention = is_mention and not any(f"[{file}" in text for text in _strings(answer))
        if not (known or is_mention or file in opened or cited in repeated):
            found.append(
                f"[{cited}] is cited, but no search returned it{did_you_mean(cited, passages)}. "
                f"Cite only what was retrieved: {_listed(passages)}"
            )
    return found


def _uncited(answer: str, passages: dict[str, str]) -> list[str]:
    """A fault if passages were retrieved, and the answer neither cites one nor says that they don't help."""
    files = {source.rpartition(":")[0] for source in passages}
    if not passages or NOT_FOUND.lower() in answer.lower() or any(file in answer for file in files):
        return []
    return [
        "The answer cites no passage. Put each claim's source in square brackets after it, or say "
        f'"{NOT_FOUND}". Retrieved: {_listed(passages)}'
    ]


def _listed(sources: Collection[str]) -> str:
    return ", ".join(f"[{source}]" for source in list(sources)[:_MAX_LISTED]) or "nothing"


def _citations(answer: Any, files: Collection[str]) -> Iterator[tuple[str, str, str | None]]:
    """Each citation as written, its file and its place. Other bracketed text is not one."""
    odd = [file for file in files if re.search(r"[\[\](),;]", file)]
    for text in _strings(answer):
        for file in odd:  # the splitting below would break these names
            cites = re.compile(rf"(?<=[\[( ]){re.escape(file)}(?::(p?\d+))?(?=[\]),;])")
            yield from ((found[0], file, found[1]) for found in cites.finditer(text))
            text = cites.sub("", text)
        marked = _SQUARE.findall(text)
        text = _SQUARE.sub(" ", text)
        marked += _OTHER_BRACKETS.findall(text)
        for inner in marked + _BARE.findall(_OTHER_BRACKETS.sub(" ", text)):
            inner = _SPELT_PLACE.sub(lambda place: ":p" if place[1] else ":", inner)
            for part in re.split("[;,，；]", inner):
                cited = _CITATION.fullmatch(_LABEL.sub("", part.strip(" `\"'*")))
                if cited and "://" not in cited[0]:
                    file = _known_name(cited["file"], files)
                    suffix = PurePosixPath(file).suffix.lower()
                    if file in files or (suffix and suffix in DOCUMENT_SUFFIXES):
                        yield cited[0], file, cited["place"]
    for source in _stated_sources(answer):
        cited = _CITATION.fullmatch(source)
        if (
            cited
            and cited["place"]
            and (cited["file"] in files or "." in cited["file"])
            and "://" not in source
        ):
            yield source, cited["file"], cited["place"]


def _known_name(written: str, files: Collection[str]) -> str:
    """The file that is meant, if words stand before its name, or the start of its path is left out."""
    if written in files or "." not in written:
        return written
    meant = [f for f in files if written.endswith(f" {f}") or f.endswith((f" {written}", f"/{written}"))]
    return meant[0] if len(meant) == 1 else written


def _stated_sources(value: Any) -> Iterator[str]:
    """What a structured answer holds under keys such as `source` and `citations`."""
    if isinstance(value, list):
        for item in value:
            yield from _stated_sources(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            cites = key.lower().removesuffix("s") in ("source", "citation", "reference")
            yield from _strings(item) if cites else _stated_sources(item)


def _successful_calls(record: RunRecord) -> Iterator[tuple[str, dict[str, Any], Any]]:
    for call in record.tool_calls():
        if call.returned and call.returned.outcome == "ok":
            yield call.called.tool, call.called.args, call.returned.value


def _passages(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, list):
        for item in value:
            yield from _passages(item)
    elif isinstance(value, dict) and all(isinstance(value.get(key), str) for key in ("source", "text")):
        yield value


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
