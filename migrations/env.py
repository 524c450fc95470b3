"""Runs on the connection that orchestrator.store.upgrade has opened and locked, inside its transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
