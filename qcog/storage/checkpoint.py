"""Save the completed items of a long run, so that it can resume."""

import gc
import json
import logging
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import MethodType
from typing import Any, get_type_hints

from qcog.models.ratings.custom.user_code import CustomComponent, UserDefinition
from qcog.storage.codec import compute_digest, converter
from qcog.storage.output_directory import report_write_errors

logger = logging.getLogger(__name__)


class CheckpointStore:
    """The checkpoints of one run, each named by a hash of the inputs of its results."""

    def __init__(self, directory: Path, run_identity: object) -> None:
        self._directory = directory
        self._digests_by_source: dict[int, tuple[object, str | None]] = {}
        self._is_resumable = True
        self._digest = compute_digest([run_identity, self._fingerprint_user_models(run_identity)])

    def open_checkpoint(
        self, function: Callable[..., Any], items: Sequence[object], label: str
    ) -> CheckpointFile | None:
        """Return the checkpoint of the next stage, or None if a user's model cannot be verified."""
        model_digests = self._fingerprint_user_models([function, items])
        self._digest = compute_digest([self._digest, model_digests, label, len(items)])
        path = self._directory / f"{self._digest[:32]}.jsonl"
        return CheckpointFile(path, function) if self._is_resumable else None

    def _fingerprint_user_models(self, root: object) -> list[object]:
        fingerprints: list[object] = []
        for definition in _find_user_definitions(root):
            # A source is hashed once, on first use, since calling it may fill its caches.
            if (key := id(definition.source)) not in self._digests_by_source:
                self._digests_by_source[key] = definition.source, definition.compute_fingerprint()
            _, digest = self._digests_by_source[key]
            fingerprints.append([str(definition), definition.bounds, digest])
            if digest is None and self._is_resumable:
                self._is_resumable = False
                logger.info(
                    "This run cannot be resumed: the model %s may depend on files or other state "
                    "that qcog cannot check for changes.",
                    definition,
                )
        return fingerprints


def _find_user_definitions(root: object) -> Iterator[UserDefinition]:
    """Yield the definitions reachable from `root` through containers and qcog objects."""
    stack, visited_ids = [root], set()
    while stack:
        value = stack.pop()
        if isinstance(value, UserDefinition):
            yield value
        elif id(value) not in visited_ids and (
            isinstance(value, tuple | list | dict | set | frozenset | partial | MethodType)
            or type(value).__module__.startswith("qcog.")
        ):
            visited_ids.add(id(value))
            if isinstance(value, CustomComponent):
                yield value.definition
            else:
                stack += gc.get_referents(value)


class CheckpointFile:
    """A file with one checksummed JSON line for each result of `function`."""

    def __init__(self, path: Path, function: Callable[..., Any]) -> None:
        while isinstance(function, partial):
            function = function.func
        self._result_type, self._path = get_type_hints(function)["return"], path

    def load_results(self) -> dict[int, Any]:
        """Return the saved results by item index. A truncated line is skipped."""
        lines = self._path.read_bytes().splitlines() if self._path.exists() else []
        entries = [json.loads(line[8:]) for line in lines if line[:8] == _compute_crc(line[8:])]
        return {index: converter.structure(data, self._result_type) for index, data in entries}

    def save_result(self, index: int, result: Any) -> None:
        """Append a result on a new line, even if the last line was truncated."""
        entry = json.dumps([index, converter.unstructure(result, self._result_type)]).encode()
        with report_write_errors(self._path.parent.parent), self._path.open("ab") as file:
            file.write(b"\n" + _compute_crc(entry) + entry)


def _compute_crc(entry: bytes) -> bytes:
    return b"%08x" % zlib.crc32(b"qcog" + entry)
