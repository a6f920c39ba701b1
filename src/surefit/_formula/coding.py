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
    merged: dict[Piece, int] = {}  # each one's position
    for piece in sorted(pieces, key=len):
        smaller = {piece[:k] + piece[k + 1 :]: k for k, (_, reduced) in enumerate(piece) if reduced}
        if found := smaller.keys() & merged.keys():
            first = min(found, key=merged.__getitem__)
            joined = tuple((v, own and k != smaller[first]) for k, (v, own) in enumerate(piece))
            others = [other for other in merged if other != first]
            merged = dict(zip(_merge([*others, joined]), itertools.count()))
        else:
            merged[piece] = len(merged)
    return list(merged)
