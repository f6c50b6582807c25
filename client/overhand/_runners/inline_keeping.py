"""An inline job's use of the shelf of kept work. Its one process is both master and worker."""

import contextlib
import threading
import time
from collections.abc import Iterator

from overhand._results.failures import how_to_resume
from overhand_core.plan.flow import is_pipeline
from overhand_core.plan.graph import JobSpec, Keeping
from overhand_core.reuse import shelf
from overhand_core.reuse.keeper import Finished, Keeper
from overhand_core.reuse.memo import Memo
from overhand_core.reuse.resuming import Registrar
from overhand_core.reuse.witness import Witness
from overhand_core.task.shedding import Shedder

_LOOK_SECONDS = 0.1
_SECONDS_TO_KEEP, _SECONDS_TO_KEEP_AFTER_CTRL_C = 30, 1


class InlineKeeping:
    def __init__(self, spec: JobSpec) -> None:
        self._started_at = time.time()
        self._registrar = Registrar(shelf.Shelf(Keeping(shelf.users_folder(), shelf.parse_limit())))
        self.spec = self._registrar.admit(spec)
        assert self.spec.keeping
        own = shelf.Shelf(self.spec.keeping)
        self.memo, self._keeper = Memo(own), Keeper(own)
        self.witness: Witness | None = None
        self.shedder: Shedder | None = None  # of the attempt that is running

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        spec, is_over = self.spec, threading.Event()
        threading.Thread(target=self._keep_looking, args=[is_over], daemon=True).start()
        if spec.reuse or spec.resume:
            self._registrar.hold(spec, self._started_at)
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(is_over.set)
                if spec.keeping and spec.keeping.is_watched:
                    self.witness = stack.enter_context(contextlib.closing(Witness()))
                yield
        except BaseException as error:
            self._keep_for_resume(error)
            raise
        if self._registrar.held:
            self._registrar.end(spec, may_be_resumed=False)

    def keep(self, finished: Finished) -> None:
        if due := self._keeper.due_after(finished):
            self._registrar.hold(self.spec, self._started_at)
            self._keeper.write(due)
            self._keeper.seal()

    def _keep_looking(self, is_over: threading.Event) -> None:
        while not is_over.wait(_LOOK_SECONDS):
            if shedder := self.shedder:
                shedder.look()

    def _keep_for_resume(self, error: BaseException) -> None:
        is_interrupted = isinstance(error, KeyboardInterrupt)
        self._keeper.keep_the_rest(
            _SECONDS_TO_KEEP_AFTER_CTRL_C if is_interrupted else _SECONDS_TO_KEEP
        )
        if self._keeper.has_kept or self._registrar.held:
            self._registrar.end(self.spec, may_be_resumed=True)
            error.add_note(how_to_resume(self.spec.id, is_pipeline(self.spec)))
