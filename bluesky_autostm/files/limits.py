"""What a file may claim. Readers check a claim before they allocate anything for it."""

from bluesky_autostm.files.scan import ScanFileError

MAX_SIDE_PX = 8192
MAX_FILE_BYTES = 2 * 2**30
MAX_SPECTRA, MAX_SWEEP_POINTS = 2048**2, 2**20
MAX_SPECTRA_VALUES = 2**28  # of one signal: a grid of 512 x 512 x 1024
MAX_INFLATED_BYTES = 2**30 + 2**20  # two float64 images of the largest size, and their headers


def check_shape(rows: int, columns: int) -> None:
    """Refuse an image that is empty or past the limit."""
    if max(rows, columns) > MAX_SIDE_PX:
        raise ScanFileError(
            f"claims an image of {columns} x {rows} pixels; the limit is {MAX_SIDE_PX} a side. "
            "Crop it, if the header is right."
        )
    if min(rows, columns) < 1:
        raise ScanFileError(f"claims an image of {columns} x {rows} pixels, so it holds none.")


def check_inflated(size_bytes: int) -> None:
    """Refuse compressed data that would unpack past the limit."""
    if size_bytes > MAX_INFLATED_BYTES:
        raise ScanFileError(
            f"claims to unpack to {size_bytes / 2**30:.1f} GiB; the limit is "
            f"{MAX_INFLATED_BYTES / 2**30:.0f} GiB. Save the image in a file of its own."
        )


def check_spectra(count: int, points: int, grid: tuple[int, int] | None = None) -> None:
    """Refuse spectra that are empty or past the limit."""
    if min(count, points, *(grid or ())) < 1:
        raise ScanFileError(f"claims {count} spectra of {points} points, so it holds none.")
    if points > MAX_SWEEP_POINTS or count * points > MAX_SPECTRA_VALUES or count > MAX_SPECTRA:
        raise ScanFileError(
            f"claims {count} spectra of {points} points; the limit is {MAX_SPECTRA} spectra, "
            f"{MAX_SWEEP_POINTS} points and {MAX_SPECTRA_VALUES} values. Split it, if the header is right."
        )
