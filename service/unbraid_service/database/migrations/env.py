"""Alembic runs this, on the connection that `Database.migrate` hands it."""

from alembic import context

from unbraid_service.database.tables import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
with context.begin_transaction():
    context.run_migrations()
