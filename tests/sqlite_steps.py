"""Counts SQLite's work, which unlike a time is the same in every run."""

from itertools import count

from sqlalchemy import event


def count_sqlite_steps(workspace, function, *arguments, **keywords):
    """Call `function`, and return the number of bytecode steps that SQLite ran for it."""
    counter = count()

    def add_step():
        next(counter)

    def start_counting(driver_connection, *_):
        driver_connection.set_progress_handler(add_step, 1)

    engine = workspace.database.engine
    event.listen(engine, "checkout", start_counting)
    try:
        function(*arguments, **keywords)
    finally:
        event.remove(engine, "checkout", start_counting)
        workspace.close()
    return next(counter)
