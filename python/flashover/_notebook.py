"""What Jupyter shows. IPython is used only where it is running already."""

import html
import sys
from collections.abc import Callable
from typing import Any, Self


class Bar:
    """One progress bar, which each pass over the data redraws."""

    def __init__(self, display: Callable[..., Any]) -> None:
        self.display = display
        self.handle: Any = None

    @classmethod
    def in_notebook(cls) -> Self | None:
        ipython = sys.modules.get("IPython")
        # IPython in a terminal has no kernel.
        if ipython is None or getattr(ipython.get_ipython(), "kernel", None) is None:
            return None
        return cls(ipython.display.display)

    def draw(self, title: str, done: int, total: int, text: str) -> None:
        bar = f'<progress value="{done}" max="{total}"></progress>'
        self.show(f"{html.escape(title)} {bar} {done}/{total} <code>{html.escape(text)}</code>")

    def clear(self) -> None:
        if self.handle is not None:
            self.show("")

    def show(self, markup: str) -> None:
        bundle = {"text/html": markup, "text/plain": ""}
        if self.handle is None:
            self.handle = self.display(bundle, raw=True, display_id=True)
        else:
            self.handle.update(bundle, raw=True)


def frame(page: str) -> str:
    """A whole page in a frame, so that its style and the notebook's stay apart."""
    style = "width: 100%; height: 720px; border: 0"
    return f'<iframe sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'
