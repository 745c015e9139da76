"""Splits a job's wait into consecutive segments by cause. It does no I/O and reads no clock.

Each queue has a history of why a due job would not have been claimed. At any moment that is the
pump's own obstacle, if it had one, and otherwise what the last claim found in the queue. A job's
segments are that history from its due time on, and then its claim and its start.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

from pumphouse.model import claims
from pumphouse.model.attempts import Run
from pumphouse.model.durations import MICROSECONDS
from pumphouse.model.waits import Phase, Segment, Split, condensed, split_of
from pumphouse.pump.core import Found, Poll
from pumphouse.pump.obstacles import BRIEF_STALL, TICK, Obstacles, Spell

_MOST_SEGMENTS, _EXACT_SEGMENTS = 32, 16
_SIGNIFICANT_BITS = 6  # Waits whose lengths and ends are within about 2% share a split.
_MOST_SPLITS = 32
# A claim skips a job that another transaction has locked for a moment. So a job counts as not yet
# committed only if two claims missed it, this many seconds apart.
_SURELY_HIDDEN = 0.5

# An enum lookup costs as much as a call.
_COMMIT, _BLOCKED, _POLL, _HINT = Phase.COMMIT, Phase.BLOCKED, Phase.POLL, Phase.HINT
_SLOT, _LIMIT, _STALL = Phase.SLOT, Phase.LIMIT, Phase.STALL
_CLAIM, _START, _KEYED = Phase.CLAIM, Phase.START, claims.KEYED
_UNSERVED = claims.UNSERVED


class History:
    """A queue's segments up to the time `end`. The first also stands for all earlier time."""

    def __init__(self, obstacles: Obstacles, first: Phase, end: float) -> None:
        self.end = end
        self._obstacles = obstacles
        self._segments = [Segment(first, math.inf)]
        # This maps a rounded wait to its split, and to the start time at which that is outdated.
        self._splits: dict[int, tuple[Split, int]] = {}

    def extend(self, phase: Phase, until: float) -> None:
        """Go on to `until` in `phase`, except where the pump had an obstacle."""
        if until > self.end:
            spells = self._obstacles.between(self.end, until)
            if spells and phase is not _SLOT and phase is not _HINT:
                # A brief stall costs nothing while the job waits for something else. The last few
                # may have kept a starved pump from its hint or its timer.
                recent = until - (TICK if phase is _LIMIT else BRIEF_STALL)
                spells = [each for each in spells if not each.is_brief_stall or each.end > recent]
            _fill(self._segments, phase, self.end, until, spells)
            self.end = until
            if len(self._segments) > _MOST_SEGMENTS:
                self._segments[1:] = condensed(self._segments[1:], _EXACT_SEGMENTS)

    def uncommitted_until(self, moment: float) -> "History":
        """This history, for jobs that had not been committed at `moment` if they were due then."""
        later, end = [], self.end
        for phase, seconds in reversed(self._segments):
            if end <= moment:
                break
            later.append(Segment(phase, min(seconds, end - moment)))
            end -= seconds
        history = History(self._obstacles, _COMMIT, self.end)
        for phase, seconds in reversed(later):
            _append(history._segments, phase, seconds)
        return history

    def split(self, run: Run, started_at: int) -> Split:
        """Waits that are much alike share a split, as all of one claim's jobs usually do."""
        if run.was_gated or run.job.flags & _UNSERVED:
            return split_of(self._parts(run, started_at))
        wait = started_at - run.job.run_at
        ignored, margin = wait.bit_length() - _SIGNIFICANT_BITS, wait >> _SIGNIFICANT_BITS
        key = wait >> ignored << ignored | run.job.flags & _KEYED
        if (known := self._splits.get(key)) is None or started_at >= known[1]:
            if len(self._splits) >= _MOST_SPLITS:
                self._splits.clear()
            known = self._splits[key] = split_of(self._parts(run, started_at)), started_at + margin
        if (lease := run.lease).due_spread <= margin:
            lease.split, lease.split_until = known
        return known[0]

    def segments(self, run: Run, started_at: int) -> list[Segment]:
        """The parts of the run's wait, in order. They add up to the wait."""
        found: list[Segment] = []
        for phase, seconds in self._parts(run, started_at):
            _append(found, phase, seconds)
        return found

    def _parts(self, run: Run, started_at: int) -> list[tuple[Phase, float]]:
        lease, obstacles = run.lease, self._obstacles
        due = run.job.run_at / MICROSECONDS - lease.clock_offset
        started = started_at / MICROSECONDS - lease.clock_offset
        sent, answered = min(lease.claimed_at, started), min(lease.answered_at, started)
        hidden = _BLOCKED if run.job.flags & _KEYED else _COMMIT
        earlier, end = [], self.end
        for phase, seconds in reversed(self._segments):
            if end <= due:
                break
            if (start := end - seconds) < sent:
                length = (sent if sent < end else end) - (due if due > start else start)
                earlier.append((hidden if phase is _BLOCKED else phase, length))
            end = start
        if run.job.flags & _UNSERVED:
            earlier = [(Phase.NO_HANDLER, sent - due)]
        obstacles.notice_stall(started)
        stalls = [each for each in obstacles.between(sent, started) if each.phase is _STALL]
        later: list[Segment] = []
        committed = min(max(due, sent, lease.committed_at), answered)
        _fill(later, _COMMIT, max(due, sent), committed, stalls)
        _fill(later, _CLAIM, committed, answered, stalls)
        _fill(later, Phase.CHILD if run.was_gated else _START, max(due, answered), started, stalls)
        return [*reversed(earlier), *later] if due < sent else [*later]


def _fill(
    segments: list[Segment], phase: Phase, start: float, end: float, spells: list[Spell]
) -> None:
    for spell in spells:
        if spell.start < end and spell.end > start:
            _append(segments, phase, spell.start - start)
            _append(segments, spell.phase, min(spell.end, end) - max(spell.start, start))
            start = spell.end
    _append(segments, phase, end - start)


def _append(segments: list[Segment], phase: Phase, seconds: float) -> None:
    if seconds > 0:
        if segments and segments[-1].phase is phase:
            seconds += segments.pop().seconds
        segments.append(Segment(phase, seconds))


class _Queue:
    def __init__(self, history: History, phase: Phase) -> None:
        self.history = history
        self.phase = phase  # This is what the last claim found. COMMIT and BLOCKED mean no job.
        self.empty_at = math.inf  # A claim that was sent at this time left no job in the queue.
        self.poll_at = math.inf  # An empty queue is polled by this time, even with no hint.
        self.next_due = math.inf  # The last claim saw a job that falls due at this time.
        self.first_hint = self.last_hint = math.inf  # These came after the last claim was sent.


class WaitCauses:
    def __init__(
        self, queues: Iterable[str], poll_interval: float, obstacles: Obstacles, now: float
    ) -> None:
        self._obstacles = obstacles
        self._poll_interval = poll_interval
        self._queues = {
            name: _Queue(History(obstacles, Phase.NO_WORKER, now), Phase.NO_WORKER)
            for name in queues
        }

    def on_joined(self, found: Mapping[str, Segment]) -> None:
        """Other workers serve these queues, and have left jobs waiting for this long and reason."""
        for name, (phase, seconds) in found.items():
            queue = self._queues[name]
            now, queue.phase = queue.history.end, phase
            queue.history.end = now - seconds
            queue.history.extend(phase, now)

    def on_hint(self, name: str, now: float) -> None:
        """An empty name stands for every queue."""
        for queue in [self._queues.get(name)] if name else self._queues.values():
            if queue:
                queue.first_hint, queue.last_hint = min(queue.first_hint, now), now

    def on_write_lock(self, name: str, taken_at: float) -> float:
        """A claim took the store's one write lock and found jobs. Returns when they were committed.

        That is 0 unless they must be new. Hints must be flowing, so that a hint that has yet to
        come shows that the lock's last holder enqueued them.
        """
        queue = self._queues[name]
        if queue.phase is not _COMMIT or queue.next_due <= taken_at:
            return 0
        queue.first_hint = min(queue.first_hint, taken_at)
        return queue.first_hint

    def history(self, name: str, sent_at: float, found_none: bool = False) -> History:
        """The queue's history, up to the claim that was sent at `sent_at` and has been answered."""
        queue, obstacles = self._queues[name], self._obstacles
        history, phase = queue.history, queue.phase
        if history.end >= sent_at:
            return history
        # A poll that finds nothing is not what a job was waiting for.
        if found_none or (phase is not _COMMIT and phase is not _BLOCKED):
            history.extend(phase, sent_at)
            return history
        is_hinted = queue.first_hint < math.inf
        woken_at = min(queue.first_hint, queue.poll_at, sent_at)
        history.extend(phase if is_hinted or phase is _BLOCKED else _POLL, woken_at)
        if obstacles.full_until > woken_at:  # Other queues' jobs have had the slots since then.
            history.extend(_SLOT, min(obstacles.full_until, sent_at))
        history.extend(_HINT if is_hinted else _POLL, sent_at)
        return history

    def on_claimed(self, poll: Poll, found: Sequence[Found], now: float) -> None:
        sent_at = poll.sent_at
        for want, (taken, flags, _, next_due, _) in zip(poll.wants, found, strict=True):
            queue = self._queues[want.queue]
            if flags & claims.MORE and not taken and queue.phase in (_COMMIT, _BLOCKED, _LIMIT):
                continue  # The claim had no room for this queue, so it did not look.
            found_none = not (taken or flags & claims.LIMITED)
            history = self.history(want.queue, sent_at, found_none)
            if flags & claims.LIMITED:
                queue.phase = _LIMIT
            elif flags & claims.MORE or want.after is not None:
                queue.phase = _SLOT
            else:
                queue.phase = _BLOCKED if flags & claims.NEEDS_REVIEW else _COMMIT
                queue.next_due = next_due or math.inf
                queue.poll_at = min(now + self._poll_interval, queue.next_due)
            if queue.phase is _COMMIT and queue.poll_at > now:
                queue.empty_at = min(queue.empty_at, sent_at)
                if sent_at - queue.empty_at >= _SURELY_HIDDEN:
                    queue.history = history.uncommitted_until(queue.empty_at)
                    queue.empty_at = sent_at
            if flags & claims.COMMITTING:  # That commit may send no hint, so this stands for one.
                queue.last_hint = now
            queue.first_hint = queue.last_hint = (
                queue.last_hint if queue.last_hint > sent_at else math.inf
            )
