"""Streams the run's answer while a model writes it."""

from __future__ import annotations

from goalgraph import events as ev
from goalgraph.record.scope import Scope


class AnswerStream:
    """Emits pieces of the answer as the run's own, whichever step writes them.

    `follows_another` says that readers may hold text from an earlier try, which the first piece then voids.
    """

    def __init__(self, scope: Scope, *, follows_another: bool) -> None:
        self._scope = Scope(scope.recorder)
        self._void = follows_another
        self._sent: list[str] = []

    def __call__(self, piece: str, restart: bool) -> None:
        if restart and self._sent:
            self._void, self._sent = True, []
        if piece:
            self._scope.emit(ev.TextStreamed(text=piece, restart=self._void))
            self._sent.append(piece)
            self._void = False

    def settle(self, text: str) -> None:
        """Leave readers with this text, if they have been sent another. The empty text withdraws it."""
        if "".join(self._sent).strip() != text.strip():
            self._scope.emit(ev.TextStreamed(text=text, restart=True))
            self._sent, self._void = [text] if text else [], False
