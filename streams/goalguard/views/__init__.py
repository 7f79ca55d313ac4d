"""The Redis read model: the view agent writes it from Kafka, and the gateway reads it. Guarding needs neither."""
