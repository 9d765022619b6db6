"""Comparing what runs recorded."""


def untimed(*records):
    return [record.model_dump(exclude={"seconds", "images_per_second"}) for record in records]
