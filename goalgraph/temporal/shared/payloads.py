"""Encodes messages as Temporal payloads. A large one goes to shared storage and is sent by reference."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, Self

from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    DataConverter,
    PayloadCodec,
    PayloadConverter,
    SerializationContext,
    WithSerializationContext,
)

from goalgraph.errors import StoreError
from goalgraph.journal.storage import Storage
from goalgraph.record.codec import encode
from goalgraph.temporal.shared.messages import WORKFLOW, decode
from goalgraph.threads import in_thread

_LARGEST = 64 * 2**10
_REFERENCE = b"goalgraph/reference"


def data_converter(storage: Storage) -> DataConverter:
    return DataConverter(payload_converter_class=_Json, payload_codec=_ByReference(storage))


class _Json(PayloadConverter):
    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        return [Payload(metadata={"encoding": b"json/plain"}, data=encode(value)) for value in values]

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        kinds = [*(type_hints or ()), *[None] * len(payloads)]
        return [
            decode(each.data or b"null", kind or Any) for each, kind in zip(payloads, kinds, strict=False)
        ]


class _ByReference(PayloadCodec, WithSerializationContext):
    """Keeps large payloads as files in their run's folder, so that they are deleted with the run."""

    def __init__(self, storage: Storage, launch: str = "") -> None:
        self._storage, self._launch = storage, launch

    def with_context(self, context: SerializationContext) -> Self:
        name = getattr(context, "workflow_id", None) or ""
        return type(self)(self._storage, name.removeprefix(f"{WORKFLOW}/"))

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._put(each) if len(each.data) > _LARGEST else each for each in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [
            await self._get(each) if each.metadata.get("encoding") == _REFERENCE else each
            for each in payloads
        ]

    async def _put(self, payload: Payload) -> Payload:
        data = payload.SerializeToString()
        digest = hashlib.sha256(data).digest()
        await in_thread(self._storage.create, self._name(digest), data)
        return Payload(metadata={"encoding": _REFERENCE}, data=digest)

    async def _get(self, reference: Payload) -> Payload:
        name = self._name(reference.data)
        data = await in_thread(self._storage.read, name)
        if data is None:
            raise StoreError(f"the shared storage {self._storage.location} lacks {name}")
        return Payload.FromString(data)

    def _name(self, digest: bytes) -> str:
        return f"{self._launch}/payloads/{digest.hex()}"
