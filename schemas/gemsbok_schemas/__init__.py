"""The contracts between services: Avro schemas, their typed records and the table of topics."""

from gemsbok_schemas.catalog import arrow_schema

__all__ = ["arrow_schema"]
