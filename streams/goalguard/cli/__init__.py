"""The `goalguard` command. `main` lists the modules that hold commands.

A command that acts on the fleet or shows it is a thin client of the HTTP API: it reads its options, makes a call or
two, and puts the answer into words. Rules and permissions stay in the gateway, so the console and scripts get the same
ones. With `--json`, standard output holds only JSON, and questions and warnings go to standard error. A command's
docstring is its `--help`.
"""
