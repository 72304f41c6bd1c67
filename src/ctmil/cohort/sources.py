"""What a command was given: scans, embeddings, or embeddings with their scans."""

from dataclasses import replace
from pathlib import Path

from ctmil.cohort.names import match_names
from ctmil.errors import InputError
from ctmil.scans import Search, search_scans
from ctmil.scans.embeddings import Inputs, find_embeddings
from ctmil.wording import counted, quoted


def search_sources(
    given: Inputs, with_scans: Path | str | None = None, series: str | None = None
) -> Search:
    """Finds the scans or embeddings, and says what was skipped on the way."""
    if not (embedded := find_embeddings(given)):
        if with_scans is not None:
            raise InputError(f"--with-scans goes with embeddings, and {given} holds none.")
        return search_scans(str(given), series)
    if with_scans is None:
        return Search(embedded)
    search = search_scans(with_scans, series)
    scans = search.sources
    fits = match_names([source.name for source in embedded], scans)
    if lost := [name for name, found in fits.items() if len(found) != 1]:
        raise InputError(
            f"{with_scans}: no scan, or several, for {counted(len(lost), 'name')} of the "
            f"embeddings: {quoted(lost)}. Name them as the scans are, like "
            f"{quoted((scan.name for scan in scans[:3]), 3)}, or leave out --with-scans."
        )
    joined = [
        replace(
            scan, name=own.name, aliases=(*own.aliases, *scan.aliases), embeddings=own.embeddings
        )
        for own in embedded
        for scan in [scans[fits[own.name][0]]]
    ]
    return Search(joined, search.skipped)
