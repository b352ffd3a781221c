"""`CopyResult`."""

import attrs


@attrs.frozen(kw_only=True, repr=False)
class CopyResult:
    """What a `copy` did, or with `dry_run` would do.

    Names are sorted, and are relative to the tree, with slashes. A file that is copied alone goes by its own name.
    """

    sent: tuple[str, ...] = ()
    """The files and links that were written. Folders are not listed."""
    skipped: tuple[str, ...] = ()
    """Those that the target had already. What is excluded is not listed."""
    removed: tuple[str, ...] = ()
    """All that `delete` removed. A folder's name ends in a slash."""
    bytes_sent: int = 0
    """The bytes of content that were moved, without those that an interrupted copy had left."""

    def __repr__(self) -> str:
        counts = f"{len(self.sent)} sent ({self.bytes_sent} bytes), {len(self.skipped)} skipped"
        return f"<CopyResult: {counts}, {len(self.removed)} removed>"
