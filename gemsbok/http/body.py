"""A request's body, read whole and not yet unpacked."""

import re
from dataclasses import dataclass

import pyarrow as pa

from gemsbok.http.endpoints import Call
from gemsbok.reading.bodies import parts
from gemsbok.settings import Settings

_SMALL = 32_000  # bytes of plain text that the event loop may parse itself
_PACKED = re.compile("zip|multipart", re.IGNORECASE)


@dataclass(slots=True)
class Body:
    data: pa.Buffer
    kind: str
    coding: str
    limit: int

    @classmethod
    async def of(cls, call: Call, settings: Settings) -> "Body":
        limit = settings.http.max_body_mb << 20
        kind, coding = call.header(b"content-type"), call.header(b"content-encoding")
        return cls(await call.body(limit), kind, coding, limit)

    def is_small(self) -> bool:
        return len(self.data) < _SMALL and not self.coding and not _PACKED.search(self.kind)

    def parts(self) -> list[bytes]:
        return parts(bytes(self.data), self.kind, self.coding, self.limit) if self.data else []
