"""Control of the command line's own process: its standard streams, its exit and the watchdog."""
