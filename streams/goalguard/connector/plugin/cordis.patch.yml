- insert:
    - id: goalguard
      name: dsh-goalguard
