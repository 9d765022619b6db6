"""The version of the training recipe. Runs of different versions are never pooled or paired."""

RECIPE = "2"
"""Increase this with any change that makes the same resolved spec and data train differently."""


def continued(recipe: str) -> str:
    """The recipe of a run that this code resumes from a checkpoint made under `recipe`.

    A run that spans several versions lists them all, as in "1+2".
    """
    return recipe if recipe.rpartition("+")[2] == RECIPE else f"{recipe}+{RECIPE}"
