"""The connectors' WebSockets: reports in, answers out."""
