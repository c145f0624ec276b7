"""The gallery's names and Gymnasium ids. It imports nothing heavy."""


def register_gallery() -> None:
    """Give each gallery problem a Gymnasium id."""
