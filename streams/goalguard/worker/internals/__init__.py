"""The one package that knows Faust's internals. The versions of Faust and aiokafka are pinned for its sake.

Faust runs the agents, the group and the assignment of partitions. Stock Faust also loses and doubles table updates,
so these parts of it are replaced, and `tests/worker/test_patches.py` fails without any one of them:

- `FencedStore` keeps a table in `Partition`s, which write their own changelog and know their own position.
- `Tables` leaves out Faust's recovery, which reads record by record, uncommitted ones too, and drops events as it ends.
- `Consumer` reads a partition only once it is loaded, from that position, and hands an agent whole fetches.
- `Client` runs aiokafka on the worker's own loop. Faust's thread would keep the partitions of a worker that hangs.

Each replaced method is marked `@override`, so the type check fails if an upgrade of Faust renames it.
"""

import logging

logging.getLogger(__name__).setLevel(logging.WARNING)  # Faust logs each start of these classes under their module
