"""A progress bar on standard error that appears only once work has proved long."""

from tqdm import tqdm

_DELAY_SECONDS = 2.0


def progress_bar(total: int, description: str, *, unit: str, show: bool = True) -> tqdm:
    """Return a bar to use as a context manager, advanced by ``update``."""
    return tqdm(
        total=total,
        desc=description,
        unit=f" {unit}",
        delay=_DELAY_SECONDS,
        mininterval=0.5,
        leave=False,
        disable=not show,
    )
