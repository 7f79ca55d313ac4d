"""Delivers the alerts topic to people, through Apprise."""
