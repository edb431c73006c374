"""One program for each toolkit and kind of work. Those of the peers import nothing of raymt."""
