"""An encoder's columns, grouped as the terms that the user wrote."""

from typing import NamedTuple

from surefit._formula.encoder import Encoder, Product, Run


class Term(NamedTuple):
    label: str
    start: int
    stop: int
    variables: frozenset[str]  # their labels

    @property
    def columns(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def width(self) -> int:
        return self.stop - self.start


def pieces_of(encoder: Encoder) -> list[tuple[Product | Run, slice]]:
    """Each of the encoder's own terms, with its columns."""
    pieces, start = [], int(encoder.intercept)
    for piece in encoder.terms:
        pieces.append((piece, slice(start, start := start + encoder.term_width(piece))))
    return pieces


def terms_of(encoder: Encoder) -> list[Term]:
    """All but the intercept. Without a formula, each column of the table is a term."""
    terms, start, widest = [], int(encoder.intercept), None
    for piece, columns in pieces_of(encoder):
        if isinstance(piece, Run):
            for k, name in enumerate(encoder.plain_names[piece.start : piece.stop], start):
                terms.append(Term(name, k, k + 1, frozenset([name])))
        else:
            if widest is None or len(piece.variables) > len(widest.variables):
                widest = piece
            if piece.continues:
                continue
            labels = frozenset(encoder.variables[v].label for v in widest.variables)
            terms.append(Term(encoder.term_label(widest), start, columns.stop, labels))
        start, widest = columns.stop, None
    return terms
