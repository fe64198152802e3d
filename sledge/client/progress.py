"""The progress bar of a job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

from sledge.spec.status import Progress

_FORMAT = "{desc:<11} {percentage:3.0f}%|{bar}| {elapsed}"


@contextmanager
def show_progress_bar(*, is_shown: bool) -> Iterator[Callable[[Progress], None]]:
    """Show a progress bar on stderr, and yield a function that updates it.

    The bar restarts in each phase and is cleared on exit.
    """
    with tqdm(total=1.0, desc="queued", bar_format=_FORMAT, leave=False, disable=not is_shown) as bar:

        def update_progress(progress: Progress) -> None:
            bar.n = progress.fraction
            bar.set_description_str(progress.phase)

        yield update_progress
