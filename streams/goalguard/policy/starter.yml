# The starter policy. It stops goals that are going nowhere, and leaves working ones alone.
# To change it:  goalguard policy show > policy.yml, edit, then goalguard policy apply policy.yml

limits:                       # each bounds one goal; null switches one off
  maxBarrenRounds: 3          # rounds in a row with no tool call
  maxRepeatedRounds: 5        # rounds in a row that bring nothing new; rounds that poll are spaced out instead
  maxRepeatedSteps: 6         # model replies in a row that bring nothing new, in any turn, with a goal or without
  maxUnattendedRounds: 100    # rounds since a person last acted
  maxUsd: 25                  # with subagents; with no goal, for the work after each message
  # maxTokens: 50M            # cache reads count too, so a long goal uses tens of millions
  # maxGoalMs: 8h             # time at work or waiting
  # maxGoalRounds: 200        # whatever the goal's own cap says
  jobGraceMs: 55s             # a job that may never end holds up a goal with other work only this long
  retryAfterMs: 30s           # after a passing provider error; the wait doubles with each one

  # These hold unless you change them:
  # deferWhileJobsPending: true       # no rounds while a background job runs
  # deferWhileSubagentsPending: true  # nor while a subagent does
  # maxDeferMs: 30m                   # the longest such wait
  # requireQuiescence: true           # no completion before every subagent's result is read
  # dryRun: false                     # true records what these limits would do, and changes nothing

# overrides:                  # by an instance's labels; later matches win, key by key
#   - match: {env: ci}
#     limits: {maxUnattendedRounds: 20, maxUsd: 5}

# budgets:                    # shared by many sessions; every matching budget must have room
#   - name: team-daily
#     per: team               # a label, instance or session; without it, one pool
#     window: day             # hour, day, week or month
#     timeZone: Europe/Berlin
#     maxUsd: 200
