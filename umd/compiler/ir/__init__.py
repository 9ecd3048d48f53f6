"""The intermediate representation: nodes, scalar expressions, traversals, and its text form."""
