"""Pure Python twins of what the connector decides by itself, for replay and simulation."""
