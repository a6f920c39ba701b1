"""Which factors of each term lose their reference level, so that the design has full rank."""

import itertools
from collections.abc import Collection, Iterator, Sequence

# A block of columns: the product of these variables, each without its reference level or not.
Piece = tuple[tuple[int, bool], ...]


def full_rank_pieces(
    terms: Sequence[Sequence[int]], categorical: Collection[int], intercept: bool
) -> Iterator[list[Piece]]:
    """For each term, pieces that span what it adds to the terms before it.

    A whole factor spans a constant and its contrasts, so a term is a sum of *atoms*: one for each
    subset of its factors taken as contrasts. Atoms already spanned are left out.
    """
    spanned: set[frozenset[int]] = {frozenset()} if intercept else set()
    for term in terms:
        choices = [((v,), ()) if v in categorical else ((v,),) for v in term]
        atoms = [sum(choice, ()) for choice in itertools.product(*choices)]
        new = [atom for atom in atoms if frozenset(atom) not in spanned]
        spanned.update(map(frozenset, new))
        yield _merge([tuple((v, v in categorical) for v in atom) for atom in new])


def _merge(pieces: list[Piece]) -> list[Piece]:
    """Join any piece `A` and piece `A:contrasts(f)` into `A:f`, smallest first."""
    merged: list[Piece] = []
    for piece in sorted(pieces, key=len):
        for smaller in merged:
            extra = set(piece) - set(smaller)
            if len(piece) == len(smaller) + 1 and len(extra) == 1 and min(extra)[1]:
                joined = tuple((v, reduced and (v, True) not in extra) for v, reduced in piece)
                merged = _merge([*(other for other in merged if other != smaller), joined])
                break
        else:
            merged.append(piece)
    return merged
