"""The connection to Temporal: its settings, and how messages are encoded on it."""

from __future__ import annotations

import asyncio
import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.converter import (
    DataConverter,
    PayloadCodec,
    PayloadConverter,
    SerializationContext,
    WithSerializationContext,
)
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from goalgraph.errors import InputError, StoreError, did_you_mean
from goalgraph.host import default_folder
from goalgraph.journal.shared_log import SharedStorage
from goalgraph.record.codec import encode
from goalgraph.redaction import URL_PASSWORD
from goalgraph.temporal.shared.messages import WORKFLOW, decode
from goalgraph.threads import in_thread

_OPTIONS = ("namespace", "task_queue", "storage")
_FORM = "temporal://HOST:PORT"
_DEFAULT_PORT = 7233
_CONNECT_SECONDS = 6
_LARGEST = 64 * 2**10
_REFERENCE = b"goalgraph/reference"


@dataclass(frozen=True)
class TemporalSettings:
    """What a `temporal://` URL says, with the defaults filled in."""

    address: str
    namespace: str
    task_queue: str
    storage: str

    @classmethod
    def read(cls, text: str, folder: Path | None = None) -> TemporalSettings:
        """Parse a URL. Temporal's environment settings fill its gaps. `folder` is the local store's."""
        try:
            url = urlsplit("temporal://" if text == "temporal" else text)
            port = url.port
        except ValueError as error:
            raise InputError(f"the backend is not of the form {_FORM}: {error}") from None
        if "@" in url.netloc:
            raise InputError("the backend's URL can't hold a key. Set TEMPORAL_API_KEY")
        if url.scheme != "temporal" or url.path.strip("/"):
            raise InputError(f"unknown backend {text!r}: use `local` or {_FORM}")
        options = dict(parse_qsl(url.query))
        for name in options.keys() - _OPTIONS:
            hint = did_you_mean(name, _OPTIONS) or f"; there are {', '.join(_OPTIONS)}"
            raise InputError(f"the backend has no option {name!r}{hint}")
        defaults = _environment_settings()
        address = (
            url.netloc + f":{_DEFAULT_PORT}" * (port is None) if url.netloc else defaults.get("target_host")
        )
        return cls(
            address or f"localhost:{_DEFAULT_PORT}",
            options.get("namespace") or defaults.get("namespace") or "default",
            options.get("task_queue") or os.environ.get("TEMPORAL_TASK_QUEUE") or "goalgraph",
            _location(options.get("storage") or os.environ.get("GOALGRAPH_STORAGE"), folder),
        )

    def __str__(self) -> str:
        options = urlencode({name: getattr(self, name) for name in _OPTIONS}, safe="/:")
        return f"temporal://{self.address}?{options}"

    async def connect(self) -> Client:
        """Connect to Temporal, or raise InputError within seconds."""
        settings = _environment_settings()
        settings.update(target_host=self.address, namespace=self.namespace)
        converter = data_converter(SharedStorage(self.storage))
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                client = await Client.connect(**settings, data_converter=converter)
                await client.workflow_service.describe_namespace(
                    DescribeNamespaceRequest(namespace=self.namespace)
                )
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise InputError(f"Temporal at {self.address} has no namespace {self.namespace!r}") from None
            raise InputError(f"Temporal at {self.address} refuses this client: {error.message}") from None
        except (RuntimeError, ValueError, TimeoutError) as error:
            raise InputError(f"Temporal can't be reached at {self.address}: {_cause(error)}") from None
        return client


async def has_workers(client: Client, task_queue: str) -> bool:
    """Whether a worker has polled the task queue in the last few minutes. Raises RPCError."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=task_queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    timeout = timedelta(seconds=_CONNECT_SECONDS)
    return bool((await client.workflow_service.describe_task_queue(request, timeout=timeout)).pollers)


def _environment_settings() -> dict[str, Any]:
    try:
        return dict(ClientConfig.load_client_connect_config())
    except (RuntimeError, ValueError, OSError) as error:
        raise InputError(f"Temporal's settings can't be read: {error}") from None


def _location(storage: str | None, folder: Path | None) -> str:
    if not storage:
        return str((folder or default_folder()).expanduser().resolve() / "shared")
    if URL_PASSWORD.search(storage):
        raise InputError("the storage's URL is recorded, so it can't hold a password. Use the environment")
    path = storage.removeprefix("file://")
    return path.rstrip("/") if "://" in path else str(Path(path).expanduser().resolve())


def _cause(error: Exception) -> str:
    """Why a connection failed. The SDK's message dumps nested errors, and the innermost is the cause."""
    if isinstance(error, TimeoutError):
        return f"no reply in {_CONNECT_SECONDS} s"
    if "InvalidContentType" in str(error):
        return "it does not speak TLS, which an API key turns on. TEMPORAL_TLS=false turns it off"
    quoted = re.findall(r'"([^"]+)"', str(error))
    return quoted[-1] if quoted else str(error)


def data_converter(storage: SharedStorage) -> DataConverter:
    """Encodes messages as JSON. A large one goes to shared storage, and is sent by reference."""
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

    def __init__(self, storage: SharedStorage, launch: str = "") -> None:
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
