"""What each solver asks of a chunk, in the operations of the array API. No solver is here."""
