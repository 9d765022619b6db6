"""The user's own models, methods and data sets. Only `decorators` and `loading` run their code."""
