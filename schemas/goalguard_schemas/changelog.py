"""The row that ends each snapshot of a table, and says how much of the source topic the snapshot covers."""

from goalguard_schemas.base import Model

POSITION = b"#position"  # its key


class Position(Model):
    offset: int = -1  # of the last source record applied
    timestamp: int = 0  # of that record
    partitions: int  # keys lie where this count put them
