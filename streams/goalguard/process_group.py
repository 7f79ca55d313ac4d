"""Ends child processes with their parent, even after a SIGKILL."""

# Start this with a pipe for input, as the leader of a process group, and put the child in that group.
# The pipe closes when the parent ends, and the shell then ends the group.
KILL_GROUP_ON_EOF = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")
