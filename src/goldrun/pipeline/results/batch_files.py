"""Job results on disk. A million results do not fit in memory, so batches are read one by one."""

import mmap
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from goldrun.base.files import replace_atomically
from goldrun.pipeline.results.directories import RunDirectory, load_record
from goldrun.pipeline.results.stages import Batch, JobResult, JobSpec

# In msgpack a `JobResult` is an array of one field, which is an array with a 32-bit length.
RESULT_HEADER = b"\x91\xdd"


class BatchReference(Struct, frozen=True, gc=False):
    """Locates an encoded batch in a file."""

    target: str
    model: str
    path: Path
    start: int
    length: int

    def read_bytes(self) -> bytes:
        """Return the batch's MessagePack encoding from its byte range in the file."""
        with self.path.open("rb", buffering=0) as file:
            file.seek(self.start)
            return file.read(self.length)


class _BatchHeader(Struct):
    target: str
    model: str


AnyBatch = Batch | BatchReference
_BATCH_DECODER = msgspec.msgpack.Decoder(Batch)
_HEADER_DECODER = msgspec.msgpack.Decoder(_BatchHeader)


def load_batch(batch: AnyBatch) -> Batch:
    """Return `batch` itself, or decode it from its file if it is a `BatchReference`."""
    return batch if isinstance(batch, Batch) else _BATCH_DECODER.decode(batch.read_bytes())


def index_batches(path: Path) -> list[BatchReference]:
    """Return a reference to each batch in the file, without decoding its results."""
    with path.open("rb") as file:
        if not (size := path.stat().st_size):
            raise msgspec.DecodeError(f"{path} is empty")
        content = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
    (items,) = msgspec.msgpack.decode(content, type=tuple[list[msgspec.Raw]])
    start, references = size - sum(map(len, items)), []
    for item in items:
        header = _HEADER_DECODER.decode(item)
        references.append(BatchReference(header.target, header.model, path, start, len(item)))
        start += len(item)
    return references


def save_batches(path: Path, batches: Sequence[AnyBatch]) -> None:
    """Write `batches` to `path` atomically, copying referenced ones without decoding."""
    with replace_atomically(path) as partial, partial.open("wb") as file:
        file.write(RESULT_HEADER + len(batches).to_bytes(4))
        for batch in batches:
            file.write(
                msgspec.msgpack.encode(batch) if isinstance(batch, Batch) else batch.read_bytes()
            )


def load_run_result(run: RunDirectory, job: str, spec: JobSpec) -> JobResult:
    """Return the result of the run job, or the batches of `spec` if that job wrote none.

    Neither has verdicts: the cached ones in `spec` hold only once a job has verified the goldens.
    """
    if run.get_dump_list_path(job).exists():
        return load_record(run.get_dump_list_path(job), JobResult)
    return JobResult([task.batch.drop_verdicts() for task in spec.tasks])
