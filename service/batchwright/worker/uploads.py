"""Reading uploaded files for a job class, and showing their first records as the job would get them."""

from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from batchwright.protocol import messages as p
from batchwright.protocol.preview import PreviewedRecord
from batchwright.redaction import sanitize
from batchwright.sources.files.readers import File
from batchwright.sources.files.spool import read_spool, write_spool
from batchwright.sources.inputs import Converter, InvalidInput
from batchwright.worker.environment import Environment
from batchwright.worker.failures import describe_briefly
from batchwright_events import values
from batchwright_events.records import Origin, decode_records


def read_files(environment: Environment, order: p.ReadFiles) -> p.Spooled:
    cls = environment.registry.classes.get(order.job)  # A New job can be given requests while its class is missing.
    converter, spool = environment.converter_of(cls) if cls else None, Path(order.spool)
    files = [
        File(Path(path), format, order.options, converter, name if len(order.files) > 1 else "")
        for path, format, name in order.files
    ]
    count, warnings = write_spool(files, spool, environment.setup.max_records, environment.setup.timezone)
    with spool.open("rb") as file:
        pages = (decode_records(page.data) for page in read_spool(file))
        records = (
            _previewed(record, page.origin, row, converter)
            for page in pages
            if page.origin
            for row, record in zip(page.origin.rows, page.decode(), strict=True)
        )
        return p.Spooled(count, warnings, list(islice(records, order.previewed)))


def _previewed(record: Any, origin: Origin, row: int, converter: Converter | None) -> PreviewedRecord:
    try:
        if row in origin.faults:
            raise InvalidInput(row, None, origin.faults[row])
        converted = converter.convert(record, row, origin.spellings) if converter else record
    except Exception as error:  # The `__post_init__` of the job's Input class may raise anything.
        message = sanitize(str(error)) if isinstance(error, InvalidInput) else describe_briefly(error)
        return PreviewedRecord(row, values.to_json(record), message)
    return PreviewedRecord(row, values.to_json(msgspec.to_builtins(converted, enc_hook=str) if converter else record))
