"""What the parts that a user can pass in have in common."""


class Part:
    """Compares and prints by its attributes, so that settings can be checked and recorded."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    __hash__ = object.__hash__
