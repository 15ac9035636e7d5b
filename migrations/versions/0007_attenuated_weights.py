"""Drop the scoring functions whose parameters were renamed. They are reinstalled after the revisions."""

from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.execute(
        """DROP FUNCTION IF EXISTS compute_similarities(shape_vector[], bigint[]),
               fuse_scores(double precision, double precision, double precision, double precision)"""
    )
