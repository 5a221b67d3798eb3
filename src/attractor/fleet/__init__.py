"""Workers on many machines. Temporal places runs on them, and the journal stays the only record."""

from attractor.fleet.queue import Fleet as Fleet
