"""Record each run's data and recipe, and write the defaults of 0.1.0 into its specs."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0002"
down_revision = "0001"

DOCUMENT = sa.JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")


def upgrade() -> None:
    op.add_column("experiments", sa.Column("data", DOCUMENT))
    op.add_column("cluster", sa.Column("storage_fault", sa.Text()))
