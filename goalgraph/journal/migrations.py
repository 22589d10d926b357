"""The store's tables. A change to them, or to the events' shape, adds a migration."""

from goalgraph.journal.database import Schema

_FORMAT_1 = (
    # One row for each run, updated with each commit. `number` is also the byte that the owner locks.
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
    # Runs whose latest launch was on Temporal, and how much of the shared log has been copied in.
    """CREATE TABLE mirrors (
        run INTEGER PRIMARY KEY,
        backend TEXT NOT NULL,
        storage TEXT NOT NULL,
        launch TEXT NOT NULL,
        copied INTEGER NOT NULL,
        live INTEGER NOT NULL
    )""",
    "CREATE INDEX live_mirrors ON mirrors (run) WHERE live",
)

_FORMAT_2 = (
    # What each tool's results have looked like. `text` is the shape as the planner reads it.
    """CREATE TABLE tool_shapes (
        tool TEXT PRIMARY KEY,
        fingerprint TEXT NOT NULL,
        shape BLOB NOT NULL,
        text TEXT NOT NULL
    )""",
)

_FORMAT_3 = (
    # From this format on, a line in `batches` may refer to a large value of its run by its digest.
    """CREATE TABLE large_values (
        run INTEGER NOT NULL,
        digest TEXT NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (run, digest)
    )""",
)

_FORMAT_4 = (
    # Plans under `reuse_plan`. One without `plan` is being written, and one without successes is a draft.
    # `goal` is a digest of the goal's text, and `failures` counts those since the last success.
    """CREATE TABLE plans (
        id TEXT PRIMARY KEY,
        author TEXT NOT NULL,
        goal TEXT,
        plan TEXT,
        created REAL NOT NULL,
        used REAL NOT NULL,
        successes INTEGER NOT NULL DEFAULT 0,
        failures INTEGER NOT NULL DEFAULT 0
    )""",
)

MIGRATIONS: tuple[tuple[str, ...], ...] = (_FORMAT_1, _FORMAT_2, _FORMAT_3, _FORMAT_4)


SCHEMA = Schema("the store", int.from_bytes(b"goal"), MIGRATIONS)
