"""The store's tables. Its format number is the count of migrations applied.

A released migration is never edited: a change to the tables or to the events' shape adds one.
"""

APPLICATION_ID = 0x676F616C  # "goal"

_FORMAT_1 = (
    # What `runs` lists, kept up to date with each commit. `number` is also the byte that the owner locks.
    """CREATE TABLE runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        key TEXT UNIQUE,
        request TEXT,
        origin TEXT,
        goal TEXT NOT NULL,
        source TEXT,
        rerun_of TEXT,
        follows TEXT,
        created REAL NOT NULL,
        updated REAL NOT NULL,
        status TEXT NOT NULL DEFAULT 'running',
        stop_reason TEXT NOT NULL DEFAULT '',
        seconds REAL NOT NULL DEFAULT 0,
        events INTEGER NOT NULL DEFAULT 0,
        steps INTEGER NOT NULL DEFAULT 0,
        steps_done INTEGER NOT NULL DEFAULT 0,
        model_calls INTEGER NOT NULL DEFAULT 0,
        cost REAL
    )""",
    "CREATE INDEX unfinished_runs ON runs (number) WHERE status = 'running'",
    # A row holds the events of one commit as JSON lines, from the run's event number `first`.
    """CREATE TABLE batches (
        run INTEGER NOT NULL,
        first INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        lines BLOB NOT NULL,
        PRIMARY KEY (run, first)
    )""",
    # Events that other processes leave for a run's owner.
    """CREATE TABLE inbox (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        run INTEGER NOT NULL,
        event BLOB NOT NULL
    )""",
    "CREATE TABLE tool_times (tool TEXT PRIMARY KEY, seconds REAL NOT NULL)",
)

MIGRATIONS: tuple[tuple[str, ...], ...] = (_FORMAT_1,)
