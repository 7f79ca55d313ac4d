"""The checks behind `goalguard doctor`, with a module for each thing that is checked.

A check returns findings, and an error becomes one too, so that one run lists every problem. It leaves no record behind,
except for the probe that the gateway sends anyway. What it has no settings for is "not checked", which is no failure: a
worker's host knows no Redis, and a person's laptop knows no Kafka.
"""
