"""The first step of an ending, as a pool child takes it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from allotment.model.payload import Blob
from allotment.store import attempts
from allotment.store.connection import Store, insist
from allotment.store.submission import NewJob
from allotment.workers.protocol import Phase, Superseded, Work


class Committer:
    def __init__(
        self,
        store: Store,
        work: Work,
        tell: Callable[[Phase], None],
        conclude: Callable[[attempts.Verdict, Blob], attempts.Verdict],
    ) -> None:
        self.committed = False
        self.body_over = False
        self.told_to_stop = False
        self._store = store
        self._work = work
        self._tell = tell
        self._conclude = conclude

    @contextmanager
    def ending(
        self,
        verdict: attempts.Verdict,
        outcome: Blob,
        jobs: Sequence[NewJob] = (),
        entry: attempts.BackendEntry | None = None,
    ) -> Iterator[bool]:
        """Commit, however long Redis is away, then run the block, which settles. Raises Superseded if refused.

        The block is told whether `entry` was written.
        """
        self.body_over = True
        # A body that catches the signal and returns has not done its work.
        if self.told_to_stop:
            raise Superseded
        if self._work.guarded:
            self._tell(Phase.ENDING)
        verdict = self._conclude(verdict, outcome)
        if not (
            written := insist(lambda: attempts.commit(self._store, self._work.claim, verdict, outcome, jobs, entry))
        ):
            raise Superseded
        self.committed = True
        yield written is attempts.Committed.ENDING_AND_ENTRY
        if self._work.guarded:
            self._tell(Phase.RESUMED)
