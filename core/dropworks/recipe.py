"""The version of the training recipe. Runs of different versions are never pooled or paired."""

RECIPE = "2"
"""Raise it with any change that makes the same resolved spec and data train differently."""


def continued(recipe: str) -> str:
    """The version of a run that goes on here from a checkpoint, such as "1+2"."""
    return recipe if recipe.rpartition("+")[2] == RECIPE else f"{recipe}+{RECIPE}"
