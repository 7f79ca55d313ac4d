"""The HTTP API, which is all that the commands and the console use. Each resource has a file of routes.

A route that acts does the same four things:

1. `access` says who calls, and refuses the wrong role.
2. `selection` or `pools` keeps the action within a lead's labels.
3. The action is appended to the control topic. That is what makes it happen, and it is also the audit entry.
4. The route reports what came of it, since a recorded action is not yet one that a harness has obeyed.

A route that reads takes live figures from the Redis read model (`read`), or past actions from the control topic, where
`views.sight` hides those that hit only other teams.
"""
