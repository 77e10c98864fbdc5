"""Runs rows: all compile first, side by side; then each is measured alone."""

import gc
import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import faltung
from faltung._bench.harness import Harness
from faltung._bench.peers import Peer
from faltung._bench.peers.ahead import compiling_ahead
from faltung._bench.race import fault
from faltung._bench.result import Result
from faltung._bench.row import Row

# Each holds an input and its check from when it is prepared until it is measured.
_MOST_ROWS_PREPARED = 256


def results(
    harness: Harness, rows: Sequence[Row], peers: Sequence[Peer], *, retime_losses: bool = False
) -> Iterator[Result]:
    for start in range(0, len(rows), _MOST_ROWS_PREPARED):
        batch = rows[start : start + _MOST_ROWS_PREPARED]
        prepared = _prepared(harness, batch, peers)
        for row in batch:
            gc.collect()  # an earlier row's inputs lie in cycles, and are too few objects to set it off
            harness.release(if_short=True)
            try:
                measure = prepared.popleft().result()
                result = measure()
                if retime_losses and result.is_loss:
                    result = replace(measure(), retimed=True)
            except Exception as error:
                result = Result(fault(error))
            yield replace(result, name=row.name, problem=row.problem, target=row.target)


def _prepared(
    harness: Harness, rows: Sequence[Row], peers: Sequence[Peer]
) -> deque[Future[Callable[[], Result]]]:
    threads = ThreadPoolExecutor(harness.cores, initializer=harness.enter)
    with compiling_ahead(harness, peers) as peers:
        try:
            prepared = deque(threads.submit(row.prepare, harness, peers) for row in rows)
            threads.shutdown()
        finally:
            threads.shutdown(cancel_futures=True)  # after Ctrl-C
    return prepared


@dataclass
class Run:
    """The results so far, and what they were measured with."""

    kind: str  # "rows", "sweep", "random" or "random-real"
    hardware: str
    versions: dict[str, str]  # of Faltung and the array library
    peers: dict[str, str]  # the version of each library
    results: list[Result] = field(default_factory=list)

    @classmethod
    def begin(cls, kind: str, harness: Harness, peers: Sequence[Peer]) -> "Run":
        versions = {"faltung": faltung.__version__, harness.xp.__name__: harness.xp.__version__}
        return cls(kind, harness.hardware, versions, {peer.library: peer.version for peer in peers})

    @classmethod
    def load(cls, path: Path) -> "Run":
        try:
            saved = json.loads(path.read_text())
            return cls(**saved | {"results": [Result.from_json(each) for each in saved["results"]]})
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"{path} is not a run saved by `faltung bench --save`: {error!r}") from None

    def to_json(self) -> str:
        return json.dumps(vars(self) | {"results": [each.to_json() for each in self.results]}, indent=1)

    def save(self, path: Path) -> None:
        """Replaces the file in one step, so that a run that is cut off leaves a whole one."""
        draft = path.with_name(f".{path.name}.draft")
        draft.write_text(self.to_json() + "\n")
        draft.replace(path)
