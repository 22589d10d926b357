"""Skills: folders in the Agent Skills format, whose SKILL.md says how to do one kind of task."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from goalgraph.agent.prompting import bullets, paragraphs, section
from goalgraph.errors import InputError, WorkError, did_you_mean
from goalgraph.events import Noted
from goalgraph.hashing import digest
from goalgraph.tools.define.tool import Tool, ToolError
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal
    from goalgraph.record import RunRecord

FILE_TOOL = "read_skill_file"

_TOPIC = "skills"
_MAIN_FILE = "skill.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_LONGEST_TEXT = 100_000  # characters
_LONGEST_DESCRIPTION = 1024
_MOST_FILES = 200


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    text: str
    folder: Path
    files: tuple[str, ...]  # the others in its folder, as relative paths

    @cached_property
    def digest(self) -> str:
        return digest("\n".join([self.description, self.text, *self.files]))


def load_skills(goal: Goal, confined: bool = False) -> dict[str, Skill]:
    """The goal's skills. Those of a `confined` goal must be in its workspace. Raises InputError."""
    skills: dict[str, Skill] = {}
    faults = []
    for entry in goal.skills:
        try:
            place = goal.workspace / os.path.expanduser(entry)
            if confined and not place.resolve().is_relative_to(goal.workspace):
                raise InputError(f"{entry} is outside the workspace")
            for path in _main_files(place):
                skill = _read(path)
                if skills.setdefault(skill.name, skill).folder != skill.folder:
                    faults.append(
                        f"{skill.folder} and {skills[skill.name].folder} are both named {skill.name!r}"
                    )
        except InputError as error:
            faults.append(str(error))
        except OSError as error:
            faults.append(f"{entry} can't be read: {error.strerror}")
    if faults:
        raise InputError("the skills are not usable", faults)
    return skills


def _main_files(place: Path) -> list[Path]:
    def main_file(folder: Path) -> list[Path]:
        return [path for path in folder.iterdir() if path.name.lower() == _MAIN_FILE][:1]

    if place.name.lower() == _MAIN_FILE and place.is_file():
        return [place]
    folders = sorted(path for path in place.iterdir() if path.is_dir())
    if found := main_file(place) or [path for folder in folders for path in main_file(folder)]:
        return found
    raise InputError(f"{place} has no SKILL.md, and no folder in it has one")


def _read(path: Path) -> Skill:
    text = _text_of(path)
    front = _FRONT_MATTER.match(text)
    header = _header(front[1], path) if front else {}
    description = " ".join(str(header.get("description") or "").split())
    if front is None or not description:
        raise InputError(f"{path} must begin with a `name` and a `description`, between two lines of ---")
    if len(text) > _LONGEST_TEXT:
        raise InputError(f"{path} is longer than {_LONGEST_TEXT:,} characters. Move parts to files beside it")
    folder = path.parent.resolve()
    files = tuple(islice(_other_files(folder), _MOST_FILES))
    return Skill(
        str(header.get("name") or folder.name), description, text[front.end() :].strip(), folder, files
    )


def _text_of(path: Path) -> str:
    from goalgraph.plan.loading import read_file
    from goalgraph.plan.text import decode_text, is_binary

    data = read_file(path)
    if is_binary(data):
        raise InputError(f"{path.name} is not a text file")
    return decode_text(data).lstrip("\ufeff").replace("\r\n", "\n")


def _header(text: str, path: Path) -> Mapping[str, object]:
    from goalgraph.plan.loading import parse_data

    try:
        data = parse_data(text, name=f"{path}.yaml")
    except InputError:  # many skills have a bare colon in their description, which YAML refuses
        data = {key: value.strip() for key, value in re.findall(r"(?m)^(name|description):(.*)$", text)}
    return data if isinstance(data, dict) else {}


def _other_files(folder: Path) -> Iterable[str]:
    for root, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        for path in (Path(root, name) for name in sorted(names) if not name.startswith(".")):
            relative = path.relative_to(folder).as_posix()
            if relative.lower() != _MAIN_FILE and path.is_file() and path.resolve().is_relative_to(folder):
                yield relative


def skill_tools(skills: Mapping[str, Skill]) -> list[Tool]:
    """The tool that reads the files beside a SKILL.md, if there are any."""

    def read_skill_file(skill: str, path: str) -> str:
        """Read a file that a skill refers to."""
        if skill not in skills:
            raise ToolError(f"there is no skill {skill!r}{did_you_mean(skill, skills)}")
        files, path = skills[skill].files, path.removeprefix("./")
        if path not in files:
            raise ToolError(f"the skill {skill!r} has no file {path!r}{did_you_mean(path, files, 3)}")
        return _text_of(skills[skill].folder / path)

    return [Tool(read_skill_file, idempotent=True)] if any(skill.files for skill in skills.values()) else []


def skills_note(skills: Mapping[str, Skill]) -> list[Noted]:
    """The skills' digests for the journal, by which a rerun sees that one has changed."""
    digests = {name: skill.digest for name, skill in skills.items()}
    return [Noted(text=f"skills: {', '.join(skills)}", topic=_TOPIC, data=digests)] if skills else []


def noted_skills(record: RunRecord) -> dict[str, str]:
    return next((note.data for note in record.notes if note.topic == _TOPIC), {})


def skills_on_offer(skills: Mapping[str, Skill]) -> str:
    """What the planner is told: names and descriptions."""
    lines = (
        f"{name}: {clipped(skill.description, _LONGEST_DESCRIPTION)}"
        + (f" (it has files, so also give the step {FILE_TOOL})" if skill.files else "")
        for name, skill in skills.items()
    )
    title = (
        'Skills. Work that one covers goes to a sub-agent step with "skills": [names], which gets their text'
    )
    return section(title, bullets(lines))


def skills_in_use(skills: Mapping[str, Skill], names: Iterable[str]) -> str:
    """What a sub-agent is told: the text of its step's skills."""
    used = []
    for name in names:
        if name not in skills:
            raise WorkError(f"the step needs the skill {name!r}, which the goal no longer has")
        files = section(f"Its files, for {FILE_TOOL}", ", ".join(skills[name].files))
        used += [section(f"Follow the skill {name}", skills[name].text), files]
    return paragraphs(*used)
