"""A stage's profile: one sum for its ended attempts, and the latest from each running one."""

from msgspec.structs import replace

from overhand_core.plan.graph import Phase, Stage
from overhand_core.plan.tasks import AttemptId
from overhand_core.profile.model import LiveProfile, Profile, ProfileSummary, total_seconds
from overhand_core.profile.totals import ProfileTotals

# When slots have been idle for this long, and this share of the stage's time, the summary says why.
_IDLE_SECONDS_TO_MENTION, _IDLE_SHARE_TO_MENTION = 5, 0.4
_CARRIES_STATE = "the job keeps state from one record to the next"
_WHY_TASKS_STAY_WHOLE = {
    Phase.MAP: "split_size, finish_map, task.index or a later step relies on where they end",
    Phase.REDUCE: "reducers, the partitioner, task.index or a later step relies on where they end",
}


class StageProfiler:
    def __init__(self, spec: Stage) -> None:
        self.live_profiles: dict[AttemptId, LiveProfile] = {}
        self.carries_state = False
        self.idle_seconds = 0.0  # of slots that had nothing to do while its tasks ran
        self._spec, self._ended = spec, ProfileTotals()
        self._summary: ProfileSummary | None = None

    def update(self, attempt: AttemptId, live_profile: LiveProfile) -> None:
        self.live_profiles[attempt], self._summary = live_profile, None
        self.carries_state |= live_profile.carries_state

    def stopped(self, attempt: AttemptId) -> None:
        """The attempt's time counts, however the attempt ended."""
        if live_profile := self.live_profiles.pop(attempt, None):
            self.include(live_profile.profile)

    def include(self, profile: Profile) -> None:
        self._ended.include(profile)
        self._summary = None

    def totals(self) -> ProfileTotals:
        return ProfileTotals(
            [
                self._ended.profile(),
                *(live_profile.profile for live_profile in self.live_profiles.values()),
            ]
        )

    def summary(self, name: str) -> ProfileSummary:
        self._summary = self._summary or self.totals().of_stage(name)
        threshold = _IDLE_SHARE_TO_MENTION * total_seconds([self._summary])
        if self.idle_seconds < max(threshold, _IDLE_SECONDS_TO_MENTION):
            return self._summary
        fixed = "" if self._spec.may_shed else _WHY_TASKS_STAY_WHOLE.get(self._spec.phase, "")
        return replace(self._summary, kept_whole=_CARRIES_STATE if self.carries_state else fixed)
