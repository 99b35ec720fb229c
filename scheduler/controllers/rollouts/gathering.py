"""A cycle costs much the same for one ending as for ten, so when many quick steps are out, their endings gather."""

LONGEST_PAUSE = 0.1
LEAST_JOBS = 8
# The share of a rollout's jobs that may end during a pause. The rest keep the nodes busy.
SHARE = 0.25
SMOOTHING = 0.3


class Gathering:
    def __init__(self) -> None:
        self.until = 0.0
        self._endings = 0
        self._counted_from = 0.0
        self._gap = LONGEST_PAUSE

    def note_ending(self) -> None:
        self._endings += 1

    def begin(self, now: float, jobs: int) -> None:
        """The endings so far are dealt with, and `jobs` are out. Pause only if several more should end meanwhile."""
        if self._endings:
            gap = min((now - self._counted_from) / self._endings, LONGEST_PAUSE)
            self._gap += SMOOTHING * (gap - self._gap)
        worthwhile = self._endings and jobs >= LEAST_JOBS and self._gap < LONGEST_PAUSE / 2
        self.until = now + min(self._gap * jobs * SHARE, LONGEST_PAUSE) if worthwhile else 0.0
        self._endings, self._counted_from = 0, now
