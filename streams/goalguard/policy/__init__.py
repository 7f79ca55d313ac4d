"""Policy files: from the text that a person wrote to a `Policy`, and back.

`files` is the way in. It has `tree` parse the YAML without guessing at types, and `reader` check each key and value, so
that one run names every mistake with its line. `advice` warns of what is valid but probably not meant. `writer` puts a
policy, or the difference between two, into words. `mounts` converts the settings of the older plugins.
"""
