"""Progress and results as HTML, for Jupyter."""

import importlib
import sys
from html import escape
from typing import Any

from overhand_core.messages.status import JobReport, State

from .base import Display, stage_detail, stage_name, stages_to_show


def is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class NotebookDisplay(Display):
    def __init__(self) -> None:
        self._handle: Any = None
        self._shown = ""

    def progress(self, status: JobReport) -> None:
        if status.flow and status.state is State.SUCCEEDED:  # A loop would fill the cell with bars.
            self._show("")
            return
        rows = "".join(
            f"<tr><td>{escape(stage_name(stage))}</td>"
            f"<td><progress value='{stage.fraction:.3f}'></progress></td>"
            f"<td>{stage_detail(stage)}</td></tr>"
            for stage in stages_to_show(status)
        )
        note = f"<p>Waiting for {escape(status.waiting_for)}.</p>" if status.waiting_for else ""
        self._show(f"<b>{escape(status.name)}</b>: {status.state}<table>{rows}</table>{note}")

    def _show(self, html: str) -> None:
        if html != self._shown:
            ipython = importlib.import_module("IPython.display")
            if self._handle:
                self._handle.update(ipython.HTML(html))
            else:
                self._handle = ipython.display(ipython.HTML(html), display_id=True)
        self._shown = html
