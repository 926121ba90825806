"""What can go wrong with a catalog."""


class CatalogError(OSError):
    """A catalog could not be opened, read or written."""


class CatalogBusy(CatalogError):
    """Another writer has a run open in this folder."""
