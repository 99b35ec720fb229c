"""Decide when, and for which jobs, choosing a node goes through the board."""

from allotment.model.config import Policy
from allotment.model.records import Choice, WaitingJob
from allotment.scheduler.placement.board import MAX_PLACEMENTS, Board, Entry
from allotment.scheduler.placement.candidates import CandidateCache
from allotment.scheduler.placement.ledger import Ledger
from allotment.scheduler.placement.policies import policy_of
from allotment.scheduler.placement.stranding import Stranding

MIN_NODES = 256
MIN_PLACEMENTS_A_CYCLE = 32
# A burst outlasts a few quiet cycles, because leaving it means scoring every node afresh.
PACE_KEPT_A_CYCLE = 0.9
# A shape earns its upkeep if it is this many of the remembered jobs.
MIN_JOBS_OF_A_SHAPE = 8


class Bursts:
    def __init__(self, ledger: Ledger, candidates: CandidateCache, stranding: Stranding, default: Policy) -> None:
        self._ledger = ledger
        self._candidates = candidates
        self._stranding = stranding
        self._default_policy = default
        self._pace = 0.0
        self._placed_this_cycle = 0
        self._board: Board | None = None
        self._entries: dict[tuple[str, str], Entry | None] = {}

    def forget_nodes(self) -> None:
        self._board = None

    def begin_cycle(self) -> None:
        self._pace = max(self._pace * PACE_KEPT_A_CYCLE, self._placed_this_cycle)
        self._placed_this_cycle = 0
        if self._pace < MIN_PLACEMENTS_A_CYCLE:
            self._board = None

    def note_placement(self, row: int) -> None:
        self._placed_this_cycle += 1
        if self._board:
            self._board.note_placement(row)

    def find(self, job: WaitingJob) -> tuple[Board, Entry] | None:
        """Return the board and the job's entry, or None if the job is to be ranked exactly."""
        if max(self._pace, self._placed_this_cycle) < MIN_PLACEMENTS_A_CYCLE or len(self._ledger.by_row) < MIN_NODES:
            return None
        board, worth, key = self._board, self._stranding.current_worth(in_a_burst=True), (job.task, job.spec.likeness)
        if not board or board.worth is not worth or board.placements >= MAX_PLACEMENTS:
            board = self._board = Board(self._ledger, worth)
            self._entries.clear()
        if key not in self._entries:
            if self._stranding.count_like(job) < MIN_JOBS_OF_A_SHAPE:
                return None
            self._entries[key] = self._enter(board, job)
        entry = self._entries[key]
        return entry and (board, entry)

    def _enter(self, board: Board, job: WaitingJob) -> Entry | None:
        rules, candidates = job.spec.rules, self._candidates.get(job.task, job.spec.rules)
        group = candidates.tiers[0][0]
        if len(candidates.tiers) > 1 or rules.prefer or rules.topology or rules.oversize:
            return None
        if policy_of(self._ledger.config, group, self._default_policy) is not Policy.FIT:
            return None
        return board.add(job.spec.needs, candidates.allowed, Choice("burst", None, Policy.FIT.value, group))
