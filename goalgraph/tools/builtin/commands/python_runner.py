"""The program behind the `python` tool. It is run as text in a fresh interpreter, and never imported.

It runs the code on its input. If the last statement is an expression with a value, that value follows the
output as JSON, after a marker. Its arguments are the source of `pandas_data` and that marker.
"""

import ast
import json
import linecache
import sys
import traceback
from decimal import Decimal
from typing import Any

_NAME = "<code>"
_helpers: dict[str, Any] = {}


def _jsonable(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=lambda item: (0, item) if isinstance(item, int | float) else (1, str(item)))
    if isinstance(value, Decimal):
        return float(value)
    if type(value).__module__.startswith("pandas"):
        if type(value).__name__ in ("NAType", "NaTType"):
            return None
        if hasattr(value, "reset_index"):
            return _with_text_keys(_helpers["pandas_data"](value))
    if hasattr(value, "to_dicts"):
        return value.to_dicts()
    if hasattr(value, "columns") and hasattr(value, "to_dict"):
        return value.to_dict("records")
    for method in ("isoformat", "to_dict", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    return list(value) if isinstance(value, range | type({}.keys()) | type({}.values())) else str(value)


def _with_text_keys(data: Any) -> Any:
    """Labels may be dates or tuples, which JSON does not take as keys."""
    if isinstance(data, list):
        return [_with_text_keys(row) if isinstance(row, dict) else row for row in data]
    keys = (json.dumps(key, default=_jsonable, ensure_ascii=False) for key in data)
    return {
        json.loads(key) if key.startswith('"') else key: cell
        for key, cell in zip(keys, data.values(), strict=True)
    }


def _evaluate(code: str) -> Any:
    linecache.cache[_NAME] = (len(code), None, code.splitlines(keepends=True), _NAME)
    tree = ast.parse(code, _NAME)
    last = tree.body[-1] if tree.body else None
    module = sys.modules["__main__"] = type(sys)("__main__")
    if isinstance(last, ast.Expr):
        tree.body.pop()
    exec(compile(tree, _NAME, "exec"), vars(module))
    if isinstance(last, ast.Expr):
        return eval(compile(ast.Expression(last.value), _NAME, "eval"), vars(module))
    return None


def _main() -> None:
    marker = sys.argv.pop()
    exec(sys.argv.pop(), _helpers)
    # Only now, so that a json.py in the workspace could not stand in for the imports above.
    sys.path.insert(0, "")
    try:
        value = _evaluate(sys.stdin.read())
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != _NAME:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)
    if value is not None:
        try:
            text = json.dumps(value, default=_jsonable)
        except (TypeError, ValueError):
            text = json.dumps(repr(value))
        print(marker + text + marker, end="", file=sys.__stdout__)


if __name__ == "__main__":
    _main()
